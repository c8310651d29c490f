package tests

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testenv"
)

// Each rule says which packages must not depend on which, even through others.
// The patterns match whole import paths, with this module's prefix left out.
var importRules = []struct{ packages, mustNotUse, why string }{
	{`internal/(reduce|algorithms|chunk)`, `communicator.*`, "kernels and algorithms lie below the communicator"},
	{`communicator.*`, `factory|plugins.*|adapter.*|engine|internal/channel.*`, "the communicator knows no backend"},
	{`communicator.*`, `google.golang.org/grpc|github.com/hashicorp/go-plugin`, "the communicator knows no transport"},
	{`engine|adapter.*|internal/(trainer|site|bridge.*)`, `factory|plugins.*`, "these work over any Comm"},
	{`plugins.*|adapter.*`, `factory|engine|internal/(trainer|bridge.*)`, "backends lie below the factory and its users"},
	{`plugins/tcp.*`, `plugins/(federated|nccl|mpi).*`, "backends stand alone"},
	{`plugins/federated.*`, `plugins/(tcp|nccl|mpi).*`, "backends stand alone"},
	{`plugins/federated/hub`, `plugins/federated/internal/secure`, "the hub holds no secret of the parties"},
	{`factory|engine|adapter|communicator.*|plugins|plugins/(tcp|federated).*`, `github.com/ebitengine/purego`, "a program opts in to CUDA"},
	{`engine|adapter.*|communicator.*`, `testing`, "programs link these"}, // go-plugin itself imports testing
}

func TestImportsPointOneWay(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = testenv.Root(t)
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	graph := strings.ReplaceAll(string(out), "github.com/fedcomm/fedcomm/", "")
	for _, rule := range importRules {
		from, to := regexp.MustCompile("^("+rule.packages+")$"), regexp.MustCompile("^("+rule.mustNotUse+")$")
		subjects, targets := 0, 0
		for line := range strings.Lines(graph) {
			paths := strings.Fields(line)
			bound := from.MatchString(paths[0])
			if bound {
				subjects++
			}
			for _, dependency := range paths[1:] {
				if to.MatchString(dependency) {
					if targets++; bound {
						t.Errorf("%s depends on %s, but %s", paths[0], dependency, rule.why)
					}
				}
			}
		}
		if subjects == 0 || targets == 0 {
			t.Errorf("the rule %+v names packages that do not exist", rule)
		}
	}
}
