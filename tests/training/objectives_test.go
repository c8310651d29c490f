package training

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestCountsAmountsAndSurvivalMatchXGBoostOnThePooledRows(t *testing.T) {
	testenv.Slow(t)
	script := filepath.Join(testenv.Root(t), "tests", "training", "testdata", "objectives_agree.py")
	for name, python := range map[string]string{"3.2": testenv.Python(t), "newest": testenv.NewestXGBoost(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const seed = "1"
			cmd := exec.CommandContext(t.Context(), python, script, testenv.Fedcomm(t), seed)
			cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "OMP_NUM_THREADS=1", "COMMUNICATOR=local", "COMMUNICATOR_LOG_LEVEL=warn")
			out, err := cmd.CombinedOutput()
			t.Logf("%s", out)
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestPredictTakesTheExposureOrGivesTheRateAlone(t *testing.T) {
	d := newDesk(t)
	d.write("p.csv", "x,years,falls\n1,2,4\n2,1,2\n")
	const train = "train --data p.csv --label falls --exposure years "
	_, log := d.run(2, train+"--model m")
	d.contains(log, "--exposure is for --objective poisson or tweedie")
	out, _ := d.run(0, train+"--objective poisson --check")
	d.contains(out, "years   exposure")
	d.run(0, train+"--objective poisson --rounds 1 --model m")

	d.write("new.csv", "x,planned\n1,3\n1,\n")
	_, log = d.run(1, "predict --model m --data new.csv")
	d.contains(log, `"years"`, "--rate-only")
	out, _ = d.run(0, "predict --model m --data new.csv --exposure planned")
	d.contains(out, "prediction,rate\n6,2\n,2\n")
	out, _ = d.run(0, "predict --model m --data new.csv --rate-only")
	d.contains(out, "rate\n2\n2\n")
}
