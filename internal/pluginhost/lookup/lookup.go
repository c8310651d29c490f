// Package lookup finds the executable that serves a communicator type.
package lookup

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/settings"
)

const prefix = "fedcomm-plugin-"

// Plugin is a way to serve one communicator type.
type Plugin struct {
	Name, Path string
	Args       []string
	Origin     string // how it was found, for people
}

// Library is the C library's path, if this code runs as that. The program's
// executable then belongs to someone else, such as Python, and cannot serve a plugin.
var Library string

// All returns the plugin that would serve each type, by name.
func All(values settings.Values, environment []string) map[string]Plugin {
	var path []string
	for _, pair := range environment {
		if list, ok := strings.CutPrefix(pair, "PATH="); ok {
			// A relative entry would let the working directory supply a plugin.
			path = slices.DeleteFunc(filepath.SplitList(list), func(dir string) bool { return !filepath.IsAbs(dir) })
		}
	}
	found := map[string]Plugin{}
	add := func(name, path, origin string, args ...string) {
		if _, ok := found[name]; !ok && name != "local" {
			found[name] = Plugin{name, path, args, origin}
		}
	}
	scan := func(dirs []string, origin string) {
		for _, dir := range dirs {
			entries, _ := os.ReadDir(dir) // search paths often list folders that do not exist
			for _, entry := range entries {
				if name, ok := strings.CutPrefix(entry.Name(), prefix); ok {
					if file, err := filepath.Abs(filepath.Join(dir, entry.Name())); err == nil {
						add(strings.ToLower(name), file, origin)
					}
				}
			}
		}
	}

	scan(filepath.SplitList(values[settings.PluginPath].Text), "in "+settings.PluginPath)
	if Library != "" {
		if command, err := exec.LookPath(filepath.Join(filepath.Dir(Library), "fedcomm")); err == nil {
			for _, name := range settings.BuiltIn {
				add(name, command, "built into the fedcomm beside the library", channel.ServeFlag+name)
			}
		}
	} else if self, err := os.Executable(); err == nil {
		for name := range channel.Linked() {
			add(name, self, "built in", channel.ServeFlag+name)
		}
	}
	scan(path, "on PATH")
	for _, dir := range path {
		if command, err := exec.LookPath(filepath.Join(dir, "fedcomm")); err == nil {
			for _, name := range settings.BuiltIn {
				add(name, command, "built into the fedcomm on PATH", channel.ServeFlag+name)
			}
		}
	}
	return found
}

// Types lists the names that COMMUNICATOR can take.
func Types(all map[string]Plugin) []string {
	return slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(all)), "local")))
}

// Find returns the command for the configured type, having checked any pinned checksum.
func Find(values settings.Values, environment []string, log hclog.Logger) (channel.Command, error) {
	all, name := All(values, environment), values[settings.Type]
	p, ok := all[name.Text]
	if !ok && Library != "" && slices.Contains(settings.BuiltIn, name.Text) {
		return channel.Command{}, communicator.Errorf(communicator.ErrInvalid, communicator.NoRank,
			"the %s communicator is served by the fedcomm command, which is missing; put it beside %s, or on PATH", name.Text, Library)
	}
	if !ok && name.Text == "mpi" {
		return channel.Command{}, communicator.Errorf(communicator.ErrInvalid, communicator.NoRank,
			"the mpi communicator must be built against this site's MPI; run `make plugin-mpi` in fedcomm's source, and put bin/%smpi on PATH or in %s", prefix, settings.PluginPath)
	}
	if !ok {
		types := Types(all)
		return channel.Command{}, communicator.Errorf(communicator.ErrInvalid, communicator.NoRank,
			"%s is %q, and there is no such communicator; did you mean %s? Choose one of %s, or put %s%s on PATH or in %s",
			name.Source, name.Text, settings.Nearest(name.Text, types), strings.Join(types, ", "), prefix, name.Text, settings.PluginPath)
	}
	if want, pinned := values[settings.PluginSHA256]; pinned {
		got, err := Checksum(p.Path)
		if err != nil {
			return channel.Command{}, err
		}
		if got != want.Text {
			return channel.Command{}, communicator.Errorf(communicator.ErrInvalid, communicator.NoRank,
				"the %s plugin %s has the SHA-256 %s, but %s demands %s; restore the file, or pin the new checksum if you trust it", p.Name, p.Path, got, want.Source, want.Text)
		}
	}
	return channel.Command{
		Name: p.Name, Path: p.Path, Args: p.Args, Env: environment, Logger: log,
		StartLimit: values.Duration(settings.StartTimeout), StreamOnly: values[settings.Channel].Text == "grpc",
	}, nil
}

// Checksum returns a file's SHA-256 in hexadecimal.
func Checksum(path string) (string, error) {
	hash := sha256.New()
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		_, err = io.Copy(hash, file)
	}
	if err != nil {
		return "", fmt.Errorf("cannot take the plugin's checksum: %w; make it a readable file", err)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
