package crossval

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Result is the same at every party, apart from HeldOut.
type Result struct {
	Best       *Candidate   `json:"best"` // the first with the lowest loss
	Candidates []*Candidate `json:"candidates"`
	Folds      []string     `json:"folds"`

	// Curve holds the best candidate's losses after each round, as means over the folds.
	Curve []boost.Report `json:"-"`
	// HeldOut holds its margins on this party's rows, each from the fold that was not trained on it.
	HeldOut []*block.State `json:"-"`
	// Trees holds all its folds' trees, for the importance of features. It does not predict.
	Trees *model.Model `json:"-"`
}

// A Candidate is one set of parameters, and how well it did.
type Candidate struct {
	Flags  []Flag        // those of the grid, and the rounds that early stopping kept
	Params params.Params // with which to train on all rows
	Mean   metric.Report // over the folds, by their rows
	Folds  []metric.Report
}

// A Flag is a parameter's name, and a number.
type Flag struct{ Name, Value string }

// MarshalJSON writes the mean's metrics beside the flags.
func (c *Candidate) MarshalJSON() ([]byte, error) {
	flags := map[string]json.Number{}
	for _, flag := range c.Flags {
		flags[flag.Name] = json.Number(flag.Value)
	}
	fields := map[string]any{"flags": flags, "rows": c.Mean.Rows, "folds": c.Folds}
	for _, v := range c.Mean.Values {
		fields[v.Key] = v.Value
	}
	return json.Marshal(fields)
}

func (c *Candidate) keepRounds(rounds int) {
	c.Params.Rounds, c.Params.EarlyStopping = rounds, 0
	c.Flags = slices.DeleteFunc(c.Flags, func(f Flag) bool { return f.Name == "rounds" })
	c.Flags = append(c.Flags, Flag{"rounds", fmt.Sprint(rounds)})
}

// mean averages each metric over the folds that define it, by their rows.
func mean(folds []metric.Report) (m metric.Report) {
	var rows []float64
	for _, fold := range folds {
		m.Rows += fold.Rows
		for _, v := range fold.Values {
			i := slices.IndexFunc(m.Values, func(other metric.Value) bool { return other.Metric == v.Metric })
			if i < 0 {
				i = len(rows)
				m.Values = append(m.Values, metric.Value{Metric: v.Metric})
				rows = append(rows, 0)
			}
			m.Values[i].Value += float64(v.Value * float64(fold.Rows))
			rows[i] += float64(fold.Rows)
		}
	}
	for i := range m.Values {
		m.Values[i].Value /= rows[i]
	}
	return m
}
