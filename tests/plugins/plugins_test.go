// Package plugins tests plugins that live outside the fedcomm command, and jobs under mpirun.
package plugins

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// run returns what a command printed. Words like NAME=VALUE may come first.
func run(t *testing.T, words ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "env", words...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	cmd.Dir = testenv.Root(t)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func succeed(t *testing.T, words ...string) string {
	t.Helper()
	out, err := run(t, words...)
	if err != nil {
		t.Fatalf("%v: %v\n%s", words, err, out)
	}
	return out
}

func refuse(t *testing.T, want string, words ...string) {
	t.Helper()
	if out, err := run(t, words...); err == nil || !strings.Contains(out, want) {
		t.Errorf("%v: want a failure with %q, got %v:\n%s", words, want, err, out)
	}
}

var allSizes = flag.Bool("all-sizes", false, "check these plugins' results with every number of ranks, and not only with 1 and 3")

func conforms(t *testing.T, words ...string) {
	t.Helper()
	var names []string
	for _, c := range commtest.Cases() {
		if *allSizes || !regexp.MustCompile(`^results with [^13] `).MatchString(c.Name) {
			names = append(names, regexp.QuoteMeta(c.Name))
		}
	}
	out := succeed(t, append(words, "--run", "^("+strings.Join(names, "|")+")$")...)
	if !strings.Contains(out, fmt.Sprintf("passed %d of %[1]d cases", len(names))) {
		t.Error(out)
	}
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestTheGoExampleConforms(t *testing.T) {
	t.Parallel()
	if lines := bytes.Count(read(t, testenv.Root(t), "examples/plugins/go/main.go"), []byte("\n")); lines >= 150 {
		t.Errorf("the example has %d lines, and the docs promise under 150", lines)
	}
	dir := t.TempDir()
	succeed(t, "go", "build", "-C", "examples/plugins/go", "-o", dir)
	// A busy disk can stall the plugin for longer than its host waits.
	messages := "/dev/shm"
	if _, err := os.Stat(messages); err != nil {
		messages = os.TempDir()
	}
	conforms(t, "TMPDIR="+messages, testenv.Fedcomm(t), "plugins", "check", "folder", "communicator_plugin_path="+dir, "communicator_folder_path={dir}")
}

// pythonExample installs the example, and returns its folder and the command that checks it.
func pythonExample(t *testing.T) (dir string, check []string) {
	python, dir := testenv.Python(t), t.TempDir()
	succeed(t, "cp", "examples/plugins/python/sockets.py", "examples/plugins/python/fedcomm-plugin-sockets", dir)
	succeed(t, python, "-m", "grpc_tools.protoc", "-Iplugins", "--python_out="+dir, "--grpc_python_out="+dir, "plugin.proto")
	return dir, []string{"PYTHON=" + python, testenv.Fedcomm(t), "plugins", "check", "sockets", "communicator_plugin_path=" + dir, "communicator_sockets_dir={dir}"}
}

func TestThePythonExampleConforms(t *testing.T) {
	t.Parallel()
	_, check := pythonExample(t)
	conforms(t, check...)
}

func TestTheCheckFailsAPluginThatBlamesTheWrongRank(t *testing.T) {
	t.Parallel()
	dir, check := pythonExample(t)
	spoiled := bytes.ReplaceAll(read(t, dir, "sockets.py"), []byte("code=PEER_LOST, rank=peer"), []byte("code=PEER_LOST, rank=0"))
	if err := os.WriteFile(filepath.Join(dir, "sockets.py"), spoiled, 0o600); err != nil {
		t.Fatal(err)
	}
	refuse(t, "want rank 2 at fault, got 0", append(check, "--run", "killed")...)
}

func TestTheCheckTakesBuiltInPluginsAndRefusesMistakes(t *testing.T) {
	t.Parallel()
	check := []string{testenv.Fedcomm(t), "plugins", "check"}
	for _, name := range []string{"tcp", "federated"} {
		succeed(t, append(check, name, "--run", "abort")...)
	}
	refuse(t, "did you mean federated?", append(check, "federatd")...)
	refuse(t, "no case matches", append(check, "tcp", "--run", "nothing")...)
	refuse(t, "started 0 of 1 ranks", append(check, "tcp", "--launcher", "false {size}")...)
}

// make build and make lint compile with CGO_ENABLED=0. This finds a package that
// such a build would silently leave out.
func TestNoBackendNeedsACCompilerByDefault(t *testing.T) {
	t.Parallel()
	const ours = "{{if and .CgoFiles .Module}}{{if .Module.Main}}{{.ImportPath}}{{end}}{{end}}"
	if out := succeed(t, "CGO_ENABLED=1", "go", "list", "-deps", "-f", ours, "./cmd/fedcomm", "./plugins/..."); strings.TrimSpace(out) != "" {
		t.Errorf("these packages need a C compiler: %s", out)
	}
}

func TestAHalfConfiguredTrainerFailsWithAHint(t *testing.T) {
	t.Parallel()
	model := filepath.Join(t.TempDir(), "model.json")
	for environment, want := range map[string]string{
		"COMMUNICATOR=federatd":                                          "did you mean federated?",
		"COMMUNICATOR=tcp COMMUNICATOR_WORLDSIZE=3":                      "did you mean COMMUNICATOR_WORLD_SIZE?",
		"COMMUNICATOR=tcp COMMUNICATOR_RANK=0 COMMUNICATOR_WORLD_SIZE=3": "set COMMUNICATOR_ADDRESS",
		"FEDERATED_RANK=0 FEDERATED_WORLD_SIZE=9091":                     "FEDERATED_WORLD_SIZE is \"9091\"",
		"JOB_COMPLETION_INDEX=0":                                         "JOB_COMPLETION_INDEX (from Kubernetes) is set, but COMMUNICATOR is not",
		"JOB_COMPLETION_INDEX=0 COMMUNICATOR=tcp":                        "set COMMUNICATOR_WORLD_SIZE",
	} {
		refuse(t, want, append(strings.Fields(environment), train(t, model)...)...)
	}
	if _, err := os.Stat(model); err == nil {
		t.Error("a model was written")
	}
}

func train(t *testing.T, model string) []string {
	return []string{testenv.Fedcomm(t), "train", "--data", "examples/data/site-{rank}.csv", "--label", "diagnosis", "--rounds", "10", "--model", model}
}
