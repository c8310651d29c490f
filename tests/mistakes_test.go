package tests

import (
	"bufio"
	"os"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const trainOneSite = "train --data examples/data/site-0.csv "

func TestAWrongFlagOrSettingGetsItsRemedy(t *testing.T) {
	for line, want := range map[string]string{
		trainOneSite + "--lable diagnosis":         "did you mean --label?",
		trainOneSite + "--max_depth 3":             "did you mean --max-depth?",
		trainOneSite + "--eta=0.1":                 "did you mean --learning-rate?",
		trainOneSite + "--communicator tcp":        "write communicator=VALUE",
		trainOneSite + "--roster r.json":           "set the variable COMMUNICATOR_ROSTER",
		trainOneSite + "--frobnicate":              "unknown flag: --frobnicate\n",
		trainOneSite + "--label diagnosys --check": `did you mean "diagnosis"?`,
		trainOneSite + "--token secret":            "so set the variable COMMUNICATOR_TOKEN",

		"run -n 2 --communicator tcp bench":                        "so set the variable COMMUNICATOR",
		"doctor communicator=federated communicator_roster=r.json": "COMMUNICATOR_KEY is not set",
		"hub --roster r.json --key none.key":                       "set --key to a file",
		"hub --roster r.json --key none.key --max-memory 1024":     "at least 16MiB",
		"hub --roster r.json --key none.key --max-memory much":     "such as 512MiB",
	} {
		if o := fedcomm(t, "", strings.Fields(line)...); o.status == 0 || !strings.Contains(o.stdout+o.stderr, want) {
			t.Errorf("%s: want %q, got %+v", line, want, o)
		}
	}
}

func TestAPartyHearsOfItsMistakeWhileItWaitsForTheOthers(t *testing.T) {
	files, err := localhub.Write(t.TempDir(), testenv.FreeAddress(t, "127.0.0.1"), 3)
	if err != nil {
		t.Fatal(err)
	}
	model := " --model " + t.TempDir() + "/m.json"
	for _, c := range []struct{ key, flags, want string }{
		{files.Keys[0], "--label outcome" + model, `no column is named "outcome"`},
		{files.Keys[0], "--label diagnosis --valid " + files.Roster + model, "no column is named"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			cmd := command(t, "COMMUNICATOR=federated COMMUNICATOR_ROSTER="+files.Roster+" COMMUNICATOR_KEY="+c.key, strings.Fields(trainOneSite+c.flags)...)
			stderr, err := cmd.StderrPipe()
			if err != nil || cmd.Start() != nil {
				t.Fatal("cannot start train", err)
			}
			defer func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() }()
			said := ""
			for log := bufio.NewScanner(stderr); log.Scan(); said += log.Text() + "\n" {
				if strings.Contains(log.Text(), c.want) && strings.Contains(strings.ToLower(log.Text()), "warn") {
					return
				}
			}
			t.Errorf("no warning in:\n%s", said)
		})
	}
}
