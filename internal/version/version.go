// Package version identifies this build.
package version

import "runtime/debug"

const release = "0.2.0"

// String gives the release, and the commit where the build recorded one.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == "github.com/fedcomm/fedcomm" {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" && len(setting.Value) >= 12 {
				return release + "+" + setting.Value[:12]
			}
		}
	}
	return release
}
