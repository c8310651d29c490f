package training

import (
	"fmt"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// Every later release must open the files in testdata/format-1, so never write them again. For a new format, add a folder.
func TestStoredModelsPredictAndStoredCheckpointsResume(t *testing.T) {
	for objective, others := range map[string]string{
		"binary":     "multiclass,regression",
		"multiclass": "binary,regression",
		"regression": "binary,multiclass",
	} {
		t.Run(objective, func(t *testing.T) {
			d := deskWith(t, "testdata/format-1")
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

// The first release wrote these checkpoints with its defaults, and so with categories that are rare or differ only in letter case.
func TestACheckpointWithTheFirstDefaultsKeepsItsTreesAndFinishes(t *testing.T) {
	d := deskWith(t, "testdata/format-1-defaults")
	const job = "run -n 2 train --data site-{rank}.csv --valid site-0.csv --label y --categorical ward --rounds 40 --checkpoint . --model m communicator=tcp"
	for range 2 {
		_, log := d.run(0, job)
		d.contains(log, "the checkpoint was made with --max-depth 6, --learning-rate 0.3, --min-leaf-rows 1, --min-category-rows 1, --max-bins 256", "resuming after round")
		if got, _ := d.run(0, "predict --data site-1.csv --model m"); got != d.read("predictions.csv") {
			t.Errorf("other predictions than the first release's:\n%s", got)
		}
	}
	_, log := d.run(1, job+" --max-depth 3")
	d.contains(log, `--max-depth was "6" and is now "3"`)
}

// The first release took this file's index for a feature, and its labels, such as 5%, for words.
func TestAFileIsReadAsItsCheckpointAndModelReadIt(t *testing.T) {
	d := deskWith(t, "testdata/format-1-reading")
	_, log := d.run(0, "train --data rows.parquet --label y --rounds 2 --checkpoint . --model m")
	d.contains(log, "resuming after round 2", "2 features")
	out, _ := d.run(0, "evaluate --data rows.parquet --model m")
	d.contains(out, "accuracy 1.0000")
}

func TestAStoredModelWithASchemaPredicts(t *testing.T) {
	d := desk{t, "testdata/model-2"}
	if got, _ := d.run(0, "predict --data rows.csv --model model.json"); got != d.read("predictions.csv") {
		t.Errorf("other predictions:\n%s", got)
	}
}

func TestStoredModelsWithALogLinkPredict(t *testing.T) {
	d := desk{t, "testdata/model-3"}
	for _, objective := range []string{"poisson", "tweedie", "cox"} {
		if got, _ := d.run(0, "predict --data rows.csv --model "+objective+".json"); got != d.read(objective+".csv") {
			t.Errorf("other predictions for %s:\n%s", objective, got)
		}
	}
}

func TestAStoredPipelineCheckpointResumesToTheModelOfAnUninterruptedRun(t *testing.T) {
	d := deskWith(t, "testdata/format-1-pipeline")
	const job = "train --data rows.csv --label y --objective cox --event seen --ignore ward --min-leaf-rows 3 --max-bins 8 --pipeline --rounds 9 "
	_, log := d.run(0, job+"--checkpoint . --model resumed")
	d.contains(log, "resuming after round 4")
	d.run(0, job+"--model whole")
	if d.read("resumed") != d.read("whole") {
		t.Error("the models differ")
	}
}

// Release 0.2.0 wrote this checkpoint with its defaults. The model in it carries the schema, which must still be that of study.toml.
func TestAStoredSchemaAndItsCheckpointResume(t *testing.T) {
	d := deskWith(t, "testdata/format-1", "testdata/format-1-schema")
	_, log := d.run(0, "train --data site-0.csv --valid valid.csv --rename a=alpha --schema study.toml --label binary --monotone age=1 "+
		"--rounds 6 --checkpoint . --model m")
	d.contains(log, "resuming after round 3")
	if got, _ := d.run(0, "predict --data valid.csv --rename a=alpha --model m"); got != d.read("predictions.csv") {
		t.Errorf("other predictions:\n%s", got)
	}
}

func TestAStoredPrivateModelPredictsAndKeepsItsGuarantee(t *testing.T) {
	d := deskWith(t, "testdata/format-1", "testdata/model-2-private")
	if got, _ := d.run(0, "predict --data valid.csv --model model.json"); got != d.read("predictions.csv") {
		t.Errorf("other predictions:\n%s", got)
	}
	m, err := model.Decode([]byte(d.read("model.json")))
	if err != nil {
		t.Fatal(err)
	}
	if g := m.Privacy; g == nil || g.Epsilon != 50 || g.Delta != 1e-5 || g.Parties != 2 || g.Colluders != 1 {
		t.Errorf("the guarantee is %+v", g)
	}
}
