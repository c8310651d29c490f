// Package hub tests fedcomm keygen, roster and hub as an operator runs them.
package hub

import (
	"bufio"
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestAHubProcessReloadsStopsCleanlyAndIsRefilledAfterBeingKilled(t *testing.T) {
	fedcomm, dir := testenv.Fedcomm(t), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	command := func(line string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, fedcomm, strings.Fields(line)...)
		cmd.Dir = dir
		return cmd
	}
	run := func(status int, line string) string {
		t.Helper()
		cmd := command(line)
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != status {
			t.Fatalf("fedcomm %s: %v\n%s", line, cmd.ProcessState, out)
		}
		return string(out)
	}
	var hub *exec.Cmd
	var log *bufio.Scanner
	awaitLog := func(words string) {
		t.Helper()
		for log.Scan() {
			if strings.Contains(log.Text(), words) {
				return
			}
		}
		t.Fatalf("the hub never logged %q", words)
	}
	startHub := func() {
		hub = command("hub --roster one.json --roster two.json --key hub.key")
		stderr, err := hub.StderrPipe()
		must(errors.Join(err, hub.Start()))
		log = bufio.NewScanner(stderr)
		awaitLog("listening")
	}
	connect := func(roster, key string) *communicator.Comm {
		t.Helper()
		settings := map[string]string{"communicator": "federated", "roster": filepath.Join(dir, roster), "key": filepath.Join(dir, key)}
		c, err := factory.New(ctx, factory.WithSettings(settings), factory.WithLogger(hclog.NewNullLogger()))
		must(err)
		return c
	}

	address := testenv.FreeAddress(t, "127.0.0.1")
	roster := "roster --hub hub.pub --address " + address
	for _, line := range []string{"keygen hub", "keygen a", "keygen b", "keygen c", roster + " --out one.json a.pub", roster + " --out two.json b.pub"} {
		run(0, line)
	}
	run(2, roster)
	if out := run(1, "hub --roster one.json --key a.key"); !strings.Contains(out, "a.key is not the key of the hub") {
		t.Errorf("a hub with a party's key said: %s", out)
	}
	startHub()
	a := connect("one.json", "a.key")

	fingerprint := regexp.MustCompile(`Roster fingerprint: (\S+)`).FindStringSubmatch(run(0, roster+" --out two.json c.pub"))[1]
	must(hub.Process.Signal(syscall.SIGHUP))
	awaitLog(fingerprint)
	c := connect("two.json", "c.key")
	if !strings.Contains(run(0, "roster --show two.json"), c.Info().Facts["roster_fingerprint"]) {
		t.Error("the party and the roster command give different fingerprints")
	}

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		must(hub.Process.Signal(signal))
		if err := hub.Wait(); (err == nil) != (signal == syscall.SIGTERM) {
			t.Errorf("after %v the hub ended with %v", signal, err)
		}
		startHub()
		must(errors.Join(a.Barrier(ctx), c.Barrier(ctx)))
	}
	must(errors.Join(a.Close(), c.Close(), hub.Process.Signal(syscall.SIGTERM), hub.Wait()))
}
