package training

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
)

// Sites' own scripts read run records, so a format keeps every key and its type. Never write these files again.
func TestARunReplacesItsStoredRecordWithOneThatHasEveryKey(t *testing.T) {
	const rows = " --data site-0.csv --schema study.toml "
	for name, job := range map[string]string{
		"0.1.0-train":    "run -n 2 train --data site-{rank}.csv --valid valid.csv --label binary --ignore multiclass,regression --categorical ward --rounds 2 --model m",
		"0.2.0-train":    "train" + rows + "--rename a=alpha --valid valid.csv --label binary --rounds 2 --model m",
		"0.2.0-private":  "train" + rows + "--rename a=alpha --label binary --epsilon 50 --ledger site.ledger --budget 60 --model m",
		"0.2.0-cv":       "cv" + rows + "--rename a=alpha --label binary --rounds 2 --folds 2 --grid max-depth=1,2 --model m",
		"0.2.0-describe": "describe" + rows + "--rename a=alpha --by binary",
	} {
		t.Run(name, func(t *testing.T) {
			d := deskWith(t, "testdata/format-1", "testdata/record-1", "testdata/format-1-schema")
			file := name + ".record"
			stored := d.read(file)
			d.run(0, job+" --record "+file)
			written := d.read(file)
			if written == stored {
				t.Fatal("the record was not replaced")
			}
			present := keysOf(t, written)
			for key := range keysOf(t, stored) {
				if !present[key] {
					t.Errorf("a record no longer has %s", key)
				}
			}
		})
	}
}

// deskWith returns a desk with a copy of each folder's files.
func deskWith(t *testing.T, folders ...string) desk {
	d := desk{t, t.TempDir()}
	for _, folder := range folders {
		if err := os.CopyFS(d.dir, os.DirFS(folder)); err != nil {
			t.Fatal(err)
		}
	}
	return d
}

// keysOf returns the path and type of every value in a JSON text. The items of a list share one path.
func keysOf(t *testing.T, text string) map[string]bool {
	var root any
	if err := json.Unmarshal([]byte(text), &root); err != nil {
		t.Fatal(err)
	}
	keys := map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		keys[fmt.Sprintf("%s (%T)", path, value)] = true
		switch value := value.(type) {
		case map[string]any:
			for key, child := range value {
				walk(path+"."+key, child)
			}
		case []any:
			for _, child := range value {
				walk(path+"[]", child)
			}
		}
	}
	walk("", root)
	return keys
}
