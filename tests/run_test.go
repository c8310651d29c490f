package tests

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

type outcome struct {
	stdout, stderr string
	status         int
}

func (o outcome) lastLine() string {
	lines := strings.Split(strings.TrimSpace(o.stderr), "\n")
	return lines[len(lines)-1]
}

func command(t *testing.T, environment string, args ...string) *exec.Cmd {
	path := testenv.Fedcomm(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env = testenv.Root(t), append(os.Environ(), strings.Fields(environment)...)
	return cmd
}

func fedcomm(t *testing.T, environment string, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := command(t, environment, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func TestTheMainJobLeavesAModel(t *testing.T) {
	readme, err := os.ReadFile(filepath.Join(testenv.Root(t), "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	const job = "run -n 3 train --data examples/data/site-{rank}.csv --label diagnosis --model "
	if !strings.Contains(string(readme), "go run ./cmd/fedcomm "+job+"model.json") {
		t.Error("the README gives another command")
	}
	var models []string
	for _, environment := range []string{"", "COMMUNICATOR_PLUGIN_CHANNEL=grpc", "COMMUNICATOR_IN_PROCESS=on"} {
		path := filepath.Join(t.TempDir(), "model.json")
		o := fedcomm(t, environment, append(strings.Fields(job), path)...)
		model, err := os.ReadFile(path)
		if o.status != 0 || err != nil || !json.Valid(model) {
			t.Fatalf("%s: %+v, %v", environment, o, err)
		}
		models = append(models, string(model))
		if string(model) != models[0] {
			t.Errorf("%s gives another model", environment)
		}
	}
}

func TestRunKeepsRankZerosOutputApart(t *testing.T) {
	o := fedcomm(t, "", "run", "-n", "2", "--", "sh", "-c", `printf 'out {rank} of %s' $COMMUNICATOR_WORLD_SIZE; echo err $COMMUNICATOR_RANK >&2`)
	if o.status != 0 || o.stdout != "out 0 of 2" {
		t.Errorf("got %+v", o)
	}
	for _, want := range []string{"[rank 0] err 0\n", "[rank 1] err 1\n", "[rank 1] out 1 of 2\n"} {
		if !strings.Contains(o.stderr, want) {
			t.Errorf("want %q in %q", want, o.stderr)
		}
	}
}

func TestRunStopsAllRanksAndNamesTheFirstFailureLast(t *testing.T) {
	t.Parallel()
	o := fedcomm(t, "", "run", "-n", "3", "sh", "-c", `[ {rank} = 1 ] && exit 7; [ {rank} = 2 ] && trap '' TERM; sleep 600`)
	if o.status != 1 || o.lastLine() != "fedcomm: rank 1 failed first: exit status 7" {
		t.Errorf("got %+v", o)
	}
}

func TestOnePartysBadFileEndsTheJobAndStaysPrivate(t *testing.T) {
	dir := t.TempDir()
	for rank := range 4 {
		rows := "x,y\n1,0\n2,1\n"
		if rank == 3 {
			rows += "secret-cell,1,9\n"
		}
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(rank, ".csv")), []byte(rows), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, kind := range []string{"federated", "tcp"} {
		o := fedcomm(t, "COMMUNICATOR="+kind, "run", "-n", "4", "train", "--data", dir+"/{rank}.csv", "--label", "y", "--model", dir+"/m.json")
		if o.status != 1 || !strings.HasPrefix(o.lastLine(), "fedcomm: rank 3 failed first: ") || !strings.Contains(o.lastLine(), "line 4") {
			t.Errorf("%s: got %+v", kind, o)
		}
		for rank := range 3 {
			_, said, _ := strings.Cut(o.stderr, fmt.Sprintf("[rank %d] fedcomm: ", rank))
			said, _, _ = strings.Cut(said, "\n")
			if !strings.Contains(said, "rank 3") || strings.Contains(said, "secret-cell") {
				t.Errorf("%s: rank %d said %q", kind, rank, said)
			}
		}
	}
}

func TestRanksEndWithRun(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		cmd := command(t, "TMPDIR="+t.TempDir(), "run", "-n", "2", "sh", "-c", "echo ready; exec sleep 600")
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		output := bufio.NewScanner(stdout)
		output.Scan()
		_ = cmd.Process.Signal(signal)
		ended := make(chan bool, 1)
		go func() { ended <- output.Scan() }() // rank 0 holds the pipe open while it lives
		select {
		case <-ended:
		case <-time.After(30 * time.Second):
			t.Errorf("rank 0 outlives a run that got %v", signal)
		}
		if _, failed := errors.AsType[*exec.ExitError](cmd.Wait()); !failed {
			t.Errorf("a run that got %v reported success", signal)
		}
	}
}

// To a rank's child, the descriptor of the rank's report is some file of its own.
func TestARanksChildrenDoNotReportToRun(t *testing.T) {
	o := fedcomm(t, "COMMUNICATOR=tcp", "run", "-n", "1", "bridge", "xgboost", "--", "env")
	if !strings.Contains(o.stdout, "PATH=") || strings.Contains(o.stdout, "FEDCOMM_REPORT") {
		t.Errorf("got status %d and the log %s", o.status, o.stderr)
	}
}

func TestTheGoPagesProgramRuns(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "go.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, code, _ := strings.Cut(string(page), "```go\n")
	code, _, _ = strings.Cut(code, "```")
	program := filepath.Join(t.TempDir(), "sum")
	if err := os.WriteFile(program+".go", []byte(code), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-C", testenv.Root(t), "-o", program, program+".go").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, environment := range []string{"", "COMMUNICATOR=tcp"} {
		if o := fedcomm(t, environment, "run", "-n", "3", program); o.status != 0 || o.stdout != "[3 3]\n" {
			t.Errorf("%s: got %+v", environment, o)
		}
	}
}

func TestBenchChecksEveryOperation(t *testing.T) {
	for i, op := range []string{"allreduce", "reduce-scatter", "allgather", "allgatherv", "broadcast"} {
		o := fedcomm(t, "", "run", "-n", "3", "bench", "--op", op, "--type", "int32", "--sizes", "12,600KiB", "--json", "--time", "10ms", fmt.Sprint("--alloc=", i%2 == 0))
		lines := strings.Split(strings.TrimSpace(o.stdout), "\n")
		var last struct {
			Op, Type string
			Bytes    int
			Median   float64 `json:"median_us"`
			Wrong    *int
		}
		if o.status != 0 || len(lines) != 2 || json.Unmarshal([]byte(lines[1]), &last) != nil {
			t.Fatalf("%s: %+v", op, o)
		}
		if last.Op != op || last.Type != "int32" || last.Bytes != 600<<10 || last.Median <= 0 || last.Wrong == nil || *last.Wrong != 0 {
			t.Errorf("%s: %s", op, lines[1])
		}
	}
}

func TestExitStatusAndHints(t *testing.T) {
	for _, c := range []struct {
		environment, args string
		status            int
		want              string
	}{
		{"", "version", 0, "plugin protocol 1"},
		{"", "plugins", 0, "federated"},
		{"", "help settings", 0, "COMMUNICATOR_JOIN_TIMEOUT"},
		{"", "completion bash", 0, "fedcomm"},
		{"", "run -n 3 train --help", 0, "--learning-rate"},
		{"", "trian", 2, "train"},
		{"", "run train", 2, "-n"},
		{"", "run -n 2", 2, "command"},
		{"", "run -n 2 bench --nonsense", 2, "--nonsense"},
		{"", "run -n 2 bench --sizes big", 2, "64KiB"},
		{"", "bench --type float", 2, "float64"},
		{"", "bench", 1, "fedcomm run"},
		{"COMMUNICATOR=tcp COMMUNICATOR_SECURE_AGGREGATION=on", "run -n 2 bench --sizes 8", 1, "see each other's values"},
		{"", "run -n 2 no-such-program", 1, "no-such-program"},
		{"COMMUNICATOR=federatd", "run -n 2 bench", 1, "did you mean federated?"},
		{"COMMUNICATOR_ROSTER=r.json", "run -n 2 bench", 1, "COMMUNICATOR_ROSTER"},
		{"COMMUNICATOR_PARTIES=a,b", "run -n 2 bench", 1, "COMMUNICATOR_PARTIES"},
	} {
		if o := fedcomm(t, c.environment, strings.Fields(c.args)...); o.status != c.status || !strings.Contains(o.stdout+o.stderr, c.want) {
			t.Errorf("%s fedcomm %s: want status %d and %q, got %+v", c.environment, c.args, c.status, c.want, o)
		}
	}
}
