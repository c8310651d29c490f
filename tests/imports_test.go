package tests

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// layers lists every folder of the module, from the ground up, as docs/design/architecture.md does.
// A package belongs to the longest name that holds it. Besides that folder's own
// packages, it may import only those of lower layers.
var layers = [][]string{
	{"internal/sys", "internal/version"},
	{"internal/collective"},
	{"communicator"},
	{"adapter", "engine", "internal/boost", "internal/bridge", "internal/federation", "internal/oracle", "internal/settings", "plugins/internal"},
	{"communicator/commtest", "internal/datafile", "internal/gpu", "internal/pluginhost"},
	{"adapter/cuda", "plugins"},
	{"plugins/federated", "plugins/tcp"},
	{"factory", "internal/launch", "plugins/nccl"},
	{"cmd", "internal/testkit"},
	{"bench", "examples", "tests"},
}

// place returns the folder that a package belongs to, and its layer, or -1.
func place(path string) (folder string, layer int) {
	layer = -1
	for i, names := range layers {
		for _, name := range names {
			if strings.HasPrefix(path+"/", name+"/") && len(name) > len(folder) {
				folder, layer = name, i
			}
		}
	}
	return folder, layer
}

// list returns each package of the module with the paths that a template gives for it.
func list(t *testing.T, template string) map[string][]string {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.ImportPath}} "+template, "./...")
	cmd.Dir = testenv.Root(t)
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), "github.com/fedcomm/fedcomm/", "")) {
		paths := strings.Fields(line)
		packages[paths[0]] = paths[1:]
	}
	return packages
}

func TestImportsPointDown(t *testing.T) {
	packages := list(t, `{{join .Imports " "}}`)
	unused := slices.Concat(layers...)
	for path, imports := range packages {
		folder, layer := place(path)
		if layer < 0 {
			t.Errorf("%s is in no layer; add its folder to the list, and to docs/design/architecture.md", path)
		}
		unused = slices.DeleteFunc(unused, func(name string) bool { return name == folder })
		for _, imported := range imports {
			_, ours := packages[imported]
			theirs, theirLayer := place(imported)
			if ours && theirs != folder && theirLayer >= layer {
				t.Errorf("%s imports %s, which is not in a lower layer", path, imported)
			}
		}
	}
	if len(unused) > 0 {
		t.Errorf("%v hold no package", unused)
	}
}

// These rules go beyond the layers, and hold through other packages too. The patterns match whole import paths.
var bans = []struct{ packages, mustNotUse, why string }{
	{`communicator.*`, `google.golang.org/grpc|github.com/hashicorp/go-plugin`, "the communicator knows no transport"},
	{`plugins.*|adapter.*|factory`, `engine|internal/(boost|bridge).*`, "backends know none of their users"},
	{`plugins/federated/hub.*`, `plugins/federated/internal/secure`, "the hub holds no secret of the parties"},
	{`factory|engine|adapter|communicator.*|plugins|plugins/(tcp|federated).*`, `github.com/ebitengine/purego`, "a program opts in to CUDA"},
	{`engine|adapter.*|communicator.*`, `testing`, "programs link these"}, // go-plugin itself imports testing
	{`cmd/.*`, `internal/testkit/.*`, "test helpers are never linked into the product"},
}

func TestNoPackageDependsOnWhatItMustNot(t *testing.T) {
	packages := list(t, `{{join .Deps " "}}`)
	for _, ban := range bans {
		from, to := regexp.MustCompile("^("+ban.packages+")$"), regexp.MustCompile("^("+ban.mustNotUse+")$")
		subjects, targets := 0, 0
		for path, dependencies := range packages {
			banned := slices.IndexFunc(dependencies, to.MatchString)
			if banned >= 0 {
				targets++
			}
			if !from.MatchString(path) {
				continue
			}
			subjects++
			if banned >= 0 {
				t.Errorf("%s depends on %s, but %s", path, dependencies[banned], ban.why)
			}
		}
		if subjects == 0 || targets == 0 {
			t.Errorf("the rule %+v names packages that do not exist", ban)
		}
	}
}
