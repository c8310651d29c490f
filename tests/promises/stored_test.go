package promises

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var earlier = flag.String("earlier", "", "an earlier release's fedcomm command, to run jobs with; by default this tree's")

// The first release wrote these files. Never change them: add a folder for a new format.
const (
	stored      = "testdata/federation-1/"
	fingerprint = "DZAZ-P4LR-U3P4-5EQQ-YFEL-5YIF-FH66-FWVI"
)

var parties = []string{"north", "south"}

func TestStoredKeysAndRosterKeepTheirFingerprint(t *testing.T) {
	again := filepath.Join(t.TempDir(), "roster.json")
	for _, args := range [][]string{
		{"--show", stored + "roster.json"},
		{"--address", "hub.example.org:9091", "--hub", stored + "hub.pub", "--out", again, stored + "north.pub", stored + "south.pub"},
	} {
		if out := output(t, testenv.Fedcomm(t), append([]string{"roster"}, args...)...); !strings.Contains(out, fingerprint) {
			t.Errorf("roster %v: want the fingerprint %s in\n%s", args, fingerprint, out)
		}
	}
}

func TestReleasesTrainWithStoredKeysOrRefuseEachOtherClearly(t *testing.T) {
	programs := []string{cmp.Or(*earlier, testenv.Fedcomm(t)), testenv.Fedcomm(t)}
	for _, hub := range programs {
		address := startHub(t, hub)
		train(t, programs, func(rank int) []string {
			return []string{"COMMUNICATOR=federated", "COMMUNICATOR_ADDRESS=" + address,
				"COMMUNICATOR_ROSTER=" + stored + "roster.json", "COMMUNICATOR_KEY=" + privateKey(t, parties[rank])}
		})
	}
	address := testenv.FreeAddress(t, "127.0.0.1")
	train(t, programs, func(rank int) []string {
		return []string{"COMMUNICATOR=tcp", "COMMUNICATOR_ADDRESS=" + address, "COMMUNICATOR_WORLD_SIZE=2", fmt.Sprint("COMMUNICATOR_RANK=", rank)}
	})
}

// privateKey copies a key, since git keeps no file private.
func privateKey(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), name+".key")
	must(0, os.WriteFile(path, must(os.ReadFile(stored+name+".key")), 0o600))
	return path
}

func startHub(t *testing.T, program string) (address string) {
	address = testenv.FreeAddress(t, "127.0.0.1")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	hub := exec.CommandContext(ctx, program, "hub", "--roster", stored+"roster.json", "--key", privateKey(t, "hub"), "--listen", address)
	log := bufio.NewScanner(must(hub.StderrPipe()))
	must(0, hub.Start())
	t.Cleanup(func() { cancel(); _ = hub.Wait() })
	for said := ""; !strings.Contains(said, "listening"); said += log.Text() + "\n" {
		if !log.Scan() {
			t.Fatalf("the hub stopped:\n%s", said)
		}
	}
	return address
}

var clearRefusal = regexp.MustCompile(`version.* \d+ .*; (use|run) one version of fedcomm`)

// train runs one rank with each program. The trainer itself compares the ranks' models.
func train(t *testing.T, programs []string, settings func(rank int) []string) {
	limited, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // a party may dial for a minute before it gives up
	defer cancel()
	ranks, ctx := errgroup.WithContext(limited)
	for rank, program := range programs {
		cmd := exec.CommandContext(ctx, program, "train", "--data", filepath.Join(testenv.Root(t), "examples", "data", "site-{rank}.csv"),
			"--label", "diagnosis", "--rounds", "3", "--model", filepath.Join(t.TempDir(), "model.json"))
		cmd.Env = settings(rank)
		ranks.Go(func() error {
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("rank %d with %v: %w\n%s", rank, cmd.Env, err, out)
			}
			return nil
		})
	}
	err := ranks.Wait()
	if err != nil && (*earlier == "" || !clearRefusal.MatchString(err.Error())) {
		t.Error(err)
	}
	t.Log(err)
}
