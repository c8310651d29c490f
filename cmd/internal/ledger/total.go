package ledger

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/zcdp"
)

// Entries are a ledger's content, oldest first.
type Entries []Entry

// Total is the guarantee that holds for a row which was in all of several runs.
type Total struct {
	Runs    int     `json:"runs"`
	Rho     float64 `json:"rho"`
	Epsilon float64 `json:"epsilon"`
	Delta   float64 `json:"delta"`
	Budget  float64 `json:"budget,omitempty"` // the latest that was given
}

// Runs leaves out the entries that only set the budget.
func (entries Entries) Runs() Entries {
	return slices.DeleteFunc(append(Entries{}, entries...), Entry.setsBudget)
}

// Total adds up the runs' ρ, and states the sum at the smallest δ of any of them, and at
// most at the default δ. So no run can stretch a budget by asking for a large δ.
func (entries Entries) Total() Total {
	t := Total{Runs: len(entries.Runs()), Delta: zcdp.DefaultDelta}
	for _, e := range entries {
		t.Rho += e.Rho
		t.Budget = cmp.Or(e.Budget, t.Budget)
		if e.Delta > 0 {
			t.Delta = min(t.Delta, e.Delta)
		}
	}
	t.Epsilon = zcdp.Epsilon(t.Rho, t.Delta)
	return t
}

func (t Total) String() string {
	runs := fmt.Sprintf("%d runs", t.Runs)
	if t.Runs == 1 {
		runs = "1 run"
	}
	return fmt.Sprintf("epsilon %v at delta %v, in %s", roundUp(t.Epsilon), t.Delta, runs)
}

func roundUp(epsilon float64) float64 { return math.Ceil(epsilon*1000) / 1000 }

// OverBudget is the error for a run that would spend more than is left.
type OverBudget struct {
	Ledger
	Spent, WithRun Total
	// Left is the largest ε that a run with the same δ could still have, or 0 if none.
	Left float64
}

func (e *OverBudget) Error() string {
	remedy := "nothing is left for these rows, unless whoever set the budget raises it"
	if e.Left > 0 {
		remedy = fmt.Sprintf("a run with epsilon %v would still fit", e.Left)
	}
	return fmt.Sprintf("this run would bring the ledger %s to epsilon %v at delta %v, past the budget of %v; it holds %v, and %s",
		e.Path, roundUp(e.WithRun.Epsilon), e.WithRun.Delta, e.Budget, e.Spent, remedy)
}

// admit returns the total with one more run, or refuses that run.
func (l Ledger) admit(earlier Entries, run Entry) (Total, error) {
	run.Budget = l.Budget
	total := append(earlier, run).Total()
	l.Budget = total.Budget
	if l.Budget == 0 || total.Epsilon <= l.Budget {
		return total, nil
	}
	over := &OverBudget{Ledger: l, Spent: earlier.Total(), WithRun: total}
	left := zcdp.Epsilon(zcdp.Rho(l.Budget, total.Delta)-over.Spent.Rho, run.Delta)
	over.Left = math.Floor(left/zcdp.MinEpsilon) / (1 / zcdp.MinEpsilon)
	return Total{}, over
}
