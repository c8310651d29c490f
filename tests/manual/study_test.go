// Package manual runs the commands of the manual as they are printed.
package manual

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(text)
}

func send(t *testing.T, from, to string) {
	t.Helper()
	check(t, os.WriteFile(to, []byte(read(t, from)), 0o644))
}

// start runs a service until it has logged some words, and expects a clean stop when the test ends.
func start(t *testing.T, service *exec.Cmd, words string) (log string) {
	stderr, err := service.StderrPipe()
	check(t, err)
	check(t, service.Start())
	t.Cleanup(func() {
		check(t, service.Process.Signal(syscall.SIGTERM))
		defer time.AfterFunc(time.Minute, func() { _ = service.Process.Kill() }).Stop()
		_, _ = io.Copy(io.Discard, stderr) // Wait gives the verdict
		check(t, service.Wait())
	})
	for lines := bufio.NewScanner(stderr); !strings.Contains(log, words); log += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("%v stopped:\n%s", service.Args, log)
		}
	}
	return log
}

// serve starts a hub, and waits until it listens and is healthy.
func serve(t *testing.T, hub *exec.Cmd) {
	log := start(t, hub, "listening:")
	response, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(log) + "/healthz")
	check(t, err)
	check(t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		t.Errorf("/healthz: %s", response.Status)
	}
}

func TestThreePartiesFollowTheGuideToOneModel(t *testing.T) {
	root, path := testenv.Root(t), "PATH="+filepath.Dir(testenv.Fedcomm(t))+":"+os.Getenv("PATH")
	address := testenv.FreeAddress(t, "127.0.0.1")
	page := strings.NewReplacer("hub.example.org:9091", address, "127.0.0.1:9092", "127.0.0.1:0").Replace(read(t, root, "docs", "study.md"))

	// Each has a folder of its own, and gets only the files that the page says are sent.
	names, dirs := []string{"st-marys", "general", "riverside"}, map[string]string{"hub": t.TempDir()}
	for i, name := range names {
		dirs[name] = t.TempDir()
		send(t, filepath.Join(root, "examples", "data", "site-"+string(rune('0'+i))+".csv"), filepath.Join(dirs[name], "site.csv"))
	}
	limited, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	exports := ""
	shell := func(ctx context.Context, name, script string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "bash", "-euc", exports+script)
		cmd.Dir, cmd.Env, cmd.WaitDelay = dirs[name], []string{path, "NAME=" + name}, time.Second
		return cmd
	}
	for _, block := range regexp.MustCompile("(?s)```sh\n# (.*?)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		who, script := map[string][]string{"Each party": names, "The analyst": names[:1], "Each site": names[1:], "The hub": {"hub"}}[block[1]], block[2]
		if who == nil {
			t.Fatalf("who is %q?", block[1])
		}
		if strings.HasPrefix(script, "fedcomm hub") {
			serve(t, shell(limited, "hub", "exec "+script))
			continue
		}
		if script == "fedcomm agent --policy policy.toml\n" {
			for _, name := range who {
				start(t, shell(limited, name, "exec "+script), "waiting for invitations")
			}
			continue
		}
		all, ctx := errgroup.WithContext(limited)
		for _, name := range who {
			all.Go(func() error {
				out, err := shell(ctx, name, script).CombinedOutput()
				t.Logf("%s: %s%s", name, script, out)
				return err
			})
		}
		check(t, all.Wait())
		exports += regexp.MustCompile(`(?m)^export .*\n`).FindString(script)
		for _, name := range names {
			if strings.Contains(script, `keygen "$NAME"`) {
				send(t, filepath.Join(dirs[name], name+".pub"), filepath.Join(dirs["hub"], name+".pub"))
			} else if strings.Contains(script, "--out roster.json") {
				send(t, filepath.Join(dirs["hub"], "roster.json"), filepath.Join(dirs[name], "roster.json"))
			}
		}
	}
	analyst := dirs[names[0]]
	models, err := filepath.Glob(filepath.Join(dirs["riverside"], "results", "*", "model.json"))
	if len(models) != 1 {
		t.Fatalf("a site has the models %v: %v", models, err)
	}
	for _, name := range names {
		models = append(models, filepath.Join(dirs[name], "by-hand.json"))
	}
	for _, model := range models {
		if read(t, model) != read(t, analyst, "model.json") {
			t.Errorf("%s is another model than the analyst's", model)
		}
	}
	reports, err := filepath.Glob(filepath.Join(dirs["riverside"], "results", "*", "report.html"))
	if len(reports) != 1 {
		t.Fatalf("a site has the reports %v: %v", reports, err)
	}
	for _, report := range []string{reports[0], filepath.Join(analyst, "report.html")} {
		if !strings.Contains(read(t, report), "95% interval") {
			t.Errorf("%s has no intervals", report)
		}
	}
	if got, want := strings.Count(read(t, analyst, "predictions.csv"), "\n"), strings.Count(read(t, analyst, "site.csv"), "\n"); got != want {
		t.Errorf("there are %d lines of predictions for %d lines of data", got, want)
	}
}

// hubFiles makes what the unit and the image expect to find, and returns what leads them there.
func hubFiles(t *testing.T) *strings.Replacer {
	dir := t.TempDir()
	_, err := localhub.Write(dir, "127.0.0.1:1", 3)
	check(t, err)
	const anyPort = "127.0.0.1:0"
	return strings.NewReplacer("/etc/fedcomm", dir, "${CREDENTIALS_DIRECTORY}", dir, "/usr/local/bin/fedcomm", testenv.Fedcomm(t),
		"127.0.0.1:9092", anyPort+" --listen "+anyPort, ":9091", anyPort, ":9092", anyPort)
}

// unitCommand verifies one of the example units, and returns what it starts.
func unitCommand(t *testing.T, service string, paths *strings.Replacer) *exec.Cmd {
	analyze, name := testenv.Program(t, "systemd-analyze"), "fedcomm-"+service
	unit := paths.Replace(read(t, testenv.Root(t), "examples", service, name+".service"))
	file := filepath.Join(t.TempDir(), name+".service")
	check(t, os.WriteFile(file, []byte(unit), 0o644))
	// An unknown key is only a warning, which names the file.
	if out, err := exec.CommandContext(t.Context(), analyze, "verify", file).CombinedOutput(); err != nil || bytes.Contains(out, []byte(name)) {
		t.Errorf("%v\n%s", err, out)
	}
	words := strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1])
	return exec.Command(words[0], words[1:]...)
}

func TestSystemdUnitIsValidAndStartsAHub(t *testing.T) { serve(t, unitCommand(t, "hub", hubFiles(t))) }

func TestSystemdUnitIsValidAndStartsAnAgent(t *testing.T) {
	federation, err := localhub.Start(3, hub.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, federation.Close()) })
	root, dir := testenv.Root(t), filepath.Dir(federation.Roster)
	paths := strings.NewReplacer("/etc/fedcomm", dir, "${CREDENTIALS_DIRECTORY}/party.key", federation.Keys[1], "/usr/local/bin/fedcomm", testenv.Fedcomm(t),
		"/var/lib/fedcomm", t.TempDir(), "/srv/fedcomm/site.csv", filepath.Join(root, "examples", "data", "site-1.csv"), "st-marys", "party-0")
	check(t, os.WriteFile(filepath.Join(dir, "policy.toml"), []byte(paths.Replace(read(t, root, "examples", "agent", "policy.toml"))), 0o644))
	start(t, unitCommand(t, "agent", paths), "waiting for invitations")
}

func TestDockerfilesCommandStartsAHub(t *testing.T) {
	file := hubFiles(t).Replace(read(t, testenv.Root(t), "examples", "hub", "Dockerfile"))
	var args []string
	check(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^CMD (.*)`).FindStringSubmatch(file)[1]), &args))
	serve(t, exec.Command(testenv.Fedcomm(t), args...))
}
