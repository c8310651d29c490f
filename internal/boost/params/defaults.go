package params

import (
	"math"
	"strconv"
)

// Auto is the value of a parameter that was not given, and whose default is chosen once the rows are counted.
const Auto = math.MinInt32

// AutoText is how [Params.Values] spells [Auto].
const AutoText = "auto"

const (
	// SmallTable is the number of rows under which deep trees remember single rows, and predict worse.
	SmallTable = 5000
	// LargeTable is the number of rows from which the defaults are XGBoost's. Between the two they rise in steps.
	LargeTable   = 20_000
	mediumTable  = 10_000
	rowsPerBin   = 20
	defaultPower = 1.5
	// leastRows is the smallest group of rows that a model describes.
	leastRows = 10
)

// Defaults returns the parameters of a caller who has given none.
func Defaults() Params {
	return Params{
		Rounds: 100, Lambda: 1, MinChildWeight: 1, Subsample: 1, Colsample: 1, TweediePower: defaultPower,
		MaxDepth: Auto, LearningRate: Auto, MaxBins: Auto, MinLeafRows: Auto, MinCategoryRows: Auto, GradientBits: Auto,
	}
}

// ForRows returns the defaults for that many rows over all parties.
func ForRows(rows int64) Params {
	p := Defaults()
	p.MinLeafRows, p.MinCategoryRows = leastRows, leastRows
	p.GradientBits = 8
	p.MaxDepth, p.LearningRate, p.MaxBins = 6, 0.1, MaxBins
	switch {
	case rows < SmallTable:
		p.MaxDepth, p.MaxBins = 3, max(int(rows/rowsPerBin), 2)
	case rows < mediumTable:
		p.MaxDepth = 4
	case rows >= LargeTable:
		p.LearningRate = 0.3
	}
	return p
}

// Recorded returns defaults that repeat what a checkpoint holds. A parameter that is newer than
// the checkpoint takes the value that trains as releases without it did.
func Recorded(values map[string]string) Params {
	p := Defaults()
	p.MinCategoryRows, p.GradientBits = 1, 17
	for _, parameter := range Table {
		text, recorded := values[parameter.Name]
		if !recorded || parameter.Auto == "" {
			continue
		}
		// What cannot be read becomes 0, which Validate refuses.
		switch field := parameter.Field(&p).(type) {
		case *int:
			*field, _ = strconv.Atoi(text)
		case *float64:
			*field, _ = strconv.ParseFloat(text, 64)
		}
	}
	return p
}

// Or returns p with each [Auto] replaced by the value in defaults.
func (p Params) Or(defaults Params) Params {
	for _, parameter := range Table {
		if !isAuto(parameter.Field(&p)) {
			continue
		}
		switch field := parameter.Field(&p).(type) {
		case *int:
			*field = *parameter.Field(&defaults).(*int)
		case *float64:
			*field = *parameter.Field(&defaults).(*float64)
		}
	}
	return p
}

func isAuto(field any) bool {
	switch field := field.(type) {
	case *int:
		return *field == Auto
	case *float64:
		return *field == Auto
	}
	return false
}
