package crossval

import (
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// A submitter's grid and monotone features are refused, or give few candidates, and mean the same in the spelling that the parties compare.
func FuzzPlan(f *testing.F) {
	f.Add("max-depth=2,3 learning_rate=0.1,1e-2", "age=1,a=b=-1")
	f.Add("--Seed=1,-2 rounds=5 lambda=0", "dose=+1")
	f.Fuzz(func(t *testing.T, grid, monotone string) {
		p := params.Defaults()
		p.Label, p.Monotone = "y", strings.Split(monotone, ",")
		plan := Plan{Folds: 2, Grid: strings.Fields(grid)}
		candidates, err := plan.candidates(p)
		if err != nil {
			return
		}
		plan.Grid = strings.Fields(plan.Task(p).Flags["grid"])
		again, err := plan.candidates(p)
		if err != nil || len(again) != len(candidates) || len(again) > maxCandidates {
			t.Fatalf("%d candidates became %d: %v", len(candidates), len(again), err)
		}
	})
}
