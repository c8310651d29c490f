package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// The test's own executable serves as the example's.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_EXAMPLE") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestAFederationFindsTheMeans(t *testing.T) {
	testenv.Slow(t)
	run := exec.CommandContext(t.Context(), testenv.Fedcomm(t), "run", "-n", "3", "--", os.Args[0])
	run.Env, run.Stderr = append(os.Environ(), "RUN_AS_EXAMPLE=1"), t.Output()
	out, err := run.Output()
	lines := slices.Sorted(strings.Lines(string(out)))
	if err != nil || strings.Join(lines, "") != "mean age: 51\nmean dose: 1\nmean weight: 80\n" {
		t.Errorf("%v: %s", err, out)
	}
}
