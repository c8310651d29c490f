// Package promises tests that programs and files made for a release work with every later one.
package promises

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var record = flag.Bool("record", false, "add new public names to testdata/surface")

func TestThePublicSurfaceOnlyGrows(t *testing.T) {
	for name, list := range map[string]func(*testing.T) []string{
		"go": goSurface, "c": cSurface, "python": pythonSurface, "command": commandSurface, "settings": settingsSurface, "plugin": pluginSurface,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", "surface", name+".txt")
			promised, present := set(lines(string(must(os.ReadFile(path))))), set(list(t))
			for _, line := range slices.Sorted(maps.Keys(promised)) {
				if !present[line] {
					t.Errorf("gone or changed, though programs may rely on it: %s", line)
				}
			}
			for _, line := range slices.Sorted(maps.Keys(present)) {
				if !promised[line] && !*record {
					t.Errorf("new; to promise it for good, run `make record-surface`: %s", line)
				}
			}
			if *record {
				maps.Copy(promised, present)
				must(0, os.WriteFile(path, []byte(strings.Join(slices.Sorted(maps.Keys(promised)), "\n")+"\n"), 0o644))
			}
		})
	}
}

// cSurface lists the header's declarations, and the value of each enumerator.
func cSurface(t *testing.T) (surface []string) {
	header := string(must(os.ReadFile(filepath.Join(testenv.Root(t), "cmd", "libfedcomm", "fedcomm.h"))))
	header = regexp.MustCompile(`(?s)/\*.*?\*/|#ifdef __cplusplus.*?#endif`).ReplaceAllString(header, "")
	surface = regexp.MustCompile(`(?m)^#define \w+ .*\S`).FindAllString(header, -1)
	// A struct is one line, since callers allocate it: a new or moved field would break them.
	header = regexp.MustCompile(`(?s)struct \{.*?\}`).ReplaceAllStringFunc(header, strings.NewReplacer(";", ",").Replace)
	enum := regexp.MustCompile(`^typedef enum \{(.*)\} (\w+)$`)
	for declaration := range strings.SplitSeq(regexp.MustCompile(`(?m)^#.*`).ReplaceAllString(header, ""), ";") {
		declaration = strings.Join(strings.Fields(declaration), " ")
		match := enum.FindStringSubmatch(declaration)
		if match == nil {
			surface = append(surface, lines(declaration)...)
			continue
		}
		value := 0
		for enumerator := range strings.SplitSeq(match[1], ",") {
			name, explicit, ok := strings.Cut(enumerator, "=")
			if ok {
				must(fmt.Sscan(explicit, &value))
			}
			surface = append(surface, fmt.Sprintf("%s %s = %d", match[2], strings.TrimSpace(name), value))
			value++
		}
	}
	return surface
}

func pythonSurface(t *testing.T) []string {
	return lines(output(t, testenv.Python(t), filepath.Join("testdata", "python_surface.py"), filepath.Join(testenv.Root(t), "python")))
}

// commandSurface lists the commands and their flags.
func commandSurface(t *testing.T) (surface []string) {
	var walk func(path ...string)
	walk = func(path ...string) {
		help := output(t, testenv.Fedcomm(t), slices.Concat([]string{"help"}, path)...)
		name := strings.Join(slices.Concat([]string{"fedcomm"}, path), " ")
		surface = append(surface, name)
		for _, match := range regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)`).FindAllStringSubmatch(help, -1) {
			for _, spelling := range lines(match[1] + "\n" + match[2]) {
				surface = append(surface, name+" "+spelling)
			}
		}
		_, commands, _ := strings.Cut(help, "Available Commands:\n")
		commands, _, _ = strings.Cut(commands, "\n\n")
		for _, line := range lines(commands) {
			walk(slices.Concat(path, strings.Fields(line)[:1])...)
		}
	}
	walk()
	return surface
}

func settingsSurface(*testing.T) (surface []string) {
	for _, setting := range settings.Table {
		surface = append(surface, lines(setting.Name+"\n"+setting.Alias)...)
	}
	return surface
}

// pluginSurface lists what plugins in other languages compile from plugin.proto.
func pluginSurface(*testing.T) (surface []string) {
	file := pb.File_plugins_plugin_proto
	for _, service := range all(file.Services()) {
		for _, m := range all(service.Methods()) {
			surface = append(surface, fmt.Sprintf("rpc %s(%s) %s, streams: %t %t", m.FullName(), m.Input().Name(), m.Output().Name(), m.IsStreamingClient(), m.IsStreamingServer()))
		}
	}
	var walk func(protoreflect.MessageDescriptors, protoreflect.EnumDescriptors)
	walk = func(messages protoreflect.MessageDescriptors, enums protoreflect.EnumDescriptors) {
		for _, enum := range all(enums) {
			for _, v := range all(enum.Values()) {
				surface = append(surface, fmt.Sprintf("enum %s.%s = %d", enum.FullName(), v.Name(), v.Number()))
			}
		}
		for _, message := range all(messages) {
			for _, f := range all(message.Fields()) {
				surface = append(surface, fmt.Sprintf("field %s = %d, %v %v", f.FullName(), f.Number(), f.Cardinality(), f.Kind()))
			}
			walk(message.Messages(), message.Enums())
		}
	}
	walk(file.Messages(), file.Enums())
	return surface
}

func all[T any](list interface {
	Len() int
	Get(int) T
}) (items []T) {
	for i := range list.Len() {
		items = append(items, list.Get(i))
	}
	return items
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

// lines returns those that are not empty.
func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func set(items []string) map[string]bool {
	s := map[string]bool{}
	for _, item := range items {
		s[item] = true
	}
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
