// Package boost grows boosted trees on rows that stay with their parties.
//
// What a party learns of the others' rows is sums of integers, and the names of columns, classes and categories.
// Integer sums are exact, so the model's bytes depend on the set of rows alone: not on how they are split or
// ordered, nor on the threads or the backend. To keep that true on every CPU, each floating-point product that
// feeds a sum is wrapped in float64(), which stops the compiler from fusing the two.
package boost

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Limits that the documentation states.
const (
	maxRows   = datafile.MaxRows // of all parties together
	maxDepth  = 16
	maxBins   = 256
	maxRounds = 1_000_000
)

// Params are the training flags. All parties must give the same.
type Params struct {
	Label, Weight  string
	Categorical    []string
	Objective      model.Objective // "" infers it from the labels
	PositiveClass  string
	Rounds         int
	MaxDepth       int
	LearningRate   float64
	Lambda         float64
	MinChildWeight float64
	MinLeafRows    int
	MaxBins        int
	Subsample      float64
	Colsample      float64
	Seed           int64
	EarlyStopping  int // 0 is off
}

// Defaults are those of XGBoost's estimators.
func Defaults() Params {
	return Params{Rounds: 100, MaxDepth: 6, LearningRate: 0.3, Lambda: 1, MinChildWeight: 1, MinLeafRows: 1, MaxBins: maxBins, Subsample: 1, Colsample: 1}
}

// Validate names every flag that is out of range.
func (p Params) Validate() error {
	var problems []error
	need := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	label, weight := datafile.Key(p.Label), datafile.Key(p.Weight)
	need(label != "", "--label must name the column to predict")
	need(label == "" || weight != label, "--weight and --label name the same column")
	for _, name := range p.Categorical {
		key := datafile.Key(name)
		need(key != "" && key != label && key != weight, "--categorical must name features, and %q is not one", name)
	}
	switch p.Objective {
	case "", model.Binary:
	case model.Multiclass, model.Regression:
		need(p.PositiveClass == "", "--positive-class is for --objective binary")
	default:
		need(false, "--objective must be binary, multiclass or regression, not %q", p.Objective)
	}
	need(p.Rounds >= 1 && p.Rounds <= maxRounds, "--rounds must be from 1 to %d", maxRounds)
	need(p.MaxDepth >= 1 && p.MaxDepth <= maxDepth, "--max-depth must be from 1 to %d", maxDepth)
	need(p.MaxBins >= 2 && p.MaxBins <= maxBins, "--max-bins must be from 2 to %d", maxBins)
	need(p.LearningRate > 0 && p.LearningRate <= 1, "--learning-rate must be above 0 and at most 1")
	need(p.Subsample > 0 && p.Subsample <= 1, "--subsample must be above 0 and at most 1")
	need(p.Colsample > 0 && p.Colsample <= 1, "--colsample must be above 0 and at most 1")
	need(p.Lambda >= 0 && !math.IsInf(p.Lambda, 0), "--lambda must be a number from 0 up")
	need(p.MinChildWeight >= 0 && !math.IsInf(p.MinChildWeight, 0), "--min-child-weight must be a number from 0 up")
	need(p.MinLeafRows >= 1, "--min-leaf-rows must be at least 1")
	need(p.EarlyStopping >= 0, "--early-stopping must be a number of rounds, or 0 for off")
	return errors.Join(problems...)
}

// Flags spells each flag's value in one way, for comparing and for the run record. The categorical
// columns are left out: they are compared with the other columns. Checkpoints hold these spellings, so
// they cannot change, and a new flag's default must train as the releases without it did.
func (p Params) Flags() map[string]string {
	number := func(v float64) string { return strconv.FormatFloat(v, 'g', -1, 64) }
	return map[string]string{
		"label":            datafile.Key(p.Label),
		"weight":           datafile.Key(p.Weight),
		"objective":        string(p.Objective),
		"positive-class":   datafile.Key(datafile.Name(p.PositiveClass)),
		"rounds":           strconv.Itoa(p.Rounds),
		"max-depth":        strconv.Itoa(p.MaxDepth),
		"learning-rate":    number(p.LearningRate),
		"lambda":           number(p.Lambda),
		"min-child-weight": number(p.MinChildWeight),
		"min-leaf-rows":    strconv.Itoa(p.MinLeafRows),
		"max-bins":         strconv.Itoa(p.MaxBins),
		"subsample":        number(p.Subsample),
		"colsample":        number(p.Colsample),
		"seed":             strconv.FormatInt(p.Seed, 10),
		"early-stopping":   strconv.Itoa(p.EarlyStopping),
	}
}
