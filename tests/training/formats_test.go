package training

import (
	"fmt"
	"os"
	"testing"
)

// Every later release must open the files in testdata/format-1, so never write them again. For a new format, add a folder.
func TestStoredModelsPredictAndStoredCheckpointsResume(t *testing.T) {
	for objective, others := range map[string]string{
		"binary":     "multiclass,regression",
		"multiclass": "binary,regression",
		"regression": "binary,multiclass",
	} {
		t.Run(objective, func(t *testing.T) {
			d := desk{t, t.TempDir()}
			if err := os.CopyFS(d.dir, os.DirFS("testdata/format-1")); err != nil {
				t.Fatal(err)
			}
			predicts := func(model string) {
				if got, _ := d.run(0, "predict --data valid.csv --model "+model); got != d.read(objective+"/predictions.csv") {
					t.Errorf("%s gives other predictions:\n%s", model, got)
				}
			}
			predicts(objective + "/model.json")

			_, log := d.run(0, fmt.Sprintf("run -n 2 train --data site-{rank}.csv --valid valid.csv --label %[1]s --ignore %[2]s "+
				"--weight w --categorical ward --rounds 6 --max-depth 2 --subsample 0.8 --colsample 0.8 --seed 7 --early-stopping 3 "+
				"--checkpoint %[1]s --model resumed.json communicator=tcp", objective, others))
			d.contains(log, "resuming after round 3")
			predicts("resumed.json")
		})
	}
}
