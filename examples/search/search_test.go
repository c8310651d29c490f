package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// The test's own executable serves as the example's.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_SEARCH") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestAFederationFindsTheSameModelsAtOnceAsInTurn(t *testing.T) {
	testenv.Slow(t)
	results := map[string]string{}
	for way := range ways {
		run := exec.CommandContext(t.Context(), testenv.Fedcomm(t), "run", "-n", "3", "--", os.Args[0], "-data", "../data/site-{rank}.csv", "-rounds", "5", "-way", way)
		run.Env, run.Stderr = append(os.Environ(), "RUN_AS_SEARCH=1", "COMMUNICATOR=federated"), t.Output()
		out, err := run.Output()
		if err != nil {
			t.Fatal(err)
		}
		results[way], _, _ = strings.Cut(string(out), "trained in")
	}
	if results["engine"] != results["turns"] || results["groups"] != results["turns"] {
		t.Errorf("the ways differ: %q", results)
	}
	losses := strings.Split(results["engine"], "log loss ")[1:]
	if len(losses) != 8 {
		t.Fatalf("want 8 models in:\n%s", results["engine"])
	}
	for _, text := range losses {
		if loss, err := strconv.ParseFloat(strings.Fields(text)[0], 64); err != nil || loss > 0.5 { // a coin has 0.69
			t.Errorf("a model did not learn:\n%s", results["engine"])
		}
	}
}
