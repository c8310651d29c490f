package params

import (
	"fmt"
	"math"
	"slices"
)

// Limits that the documentation states.
const (
	MaxBins   = 256
	maxDepth  = 16
	maxRounds = 1_000_000
)

// Parameter describes one field of [Params].
type Parameter struct {
	Name string
	// Usage is one line of help. A word in backquotes stands for the value.
	Usage string
	// Note is what the manual adds to that.
	Note string
	// Auto describes the default, if that is [Auto].
	Auto string
	// ShapesData is set if it decides the dataset, so that models which share one must agree on it.
	ShapesData bool
	// Field returns a *string, *[]string, *bool, *int, *int64, *float64, **study.Schema or **model.Model.
	Field func(p *Params) any
	// problem says what is wrong with the value, if anything. It follows the name in a message.
	problem func(p Params) string
}

// Table lists the parameters, in the order of the help and of the manual.
var Table = slices.Concat(trainingTable, privacyTable)

var trainingTable = []Parameter{
	{Name: "label", Usage: "`COLUMN` to predict", Note: "Every row needs one", ShapesData: true,
		Field: func(p *Params) any { return &p.Label }, problem: labelProblem},
	{Name: "categorical", Usage: "`COLUMNS` that hold categories, whose names the other parties will see",
		Note: "They are split by sets of categories", ShapesData: true,
		Field: func(p *Params) any { return &p.Categorical }, problem: categoricalProblem},
	{Name: "schema", Usage: "`FILE` that lists the study's columns and the values that they may hold", Note: "See [the schema](#the-schema)",
		ShapesData: true, Field: func(p *Params) any { return &p.Schema }, problem: schemaProblem},
	{Name: "weight", Usage: "`COLUMN` of row weights", Note: "They are from 0 up, and also weight the metrics", ShapesData: true,
		Field: func(p *Params) any { return &p.Weight }, problem: weightProblem},
	{Name: "objective", Usage: "binary, multiclass, regression, poisson, tweedie or cox (default: one of the first three, by the labels)",
		Note: "See [objectives](objectives.md)", ShapesData: true,
		Field: func(p *Params) any { return (*string)(&p.Objective) }, problem: objectiveProblem},
	{Name: "positive-class", Usage: "the `LABEL` whose probability a binary model gives (default: the last in sorted order)", ShapesData: true,
		Field: func(p *Params) any { return &p.PositiveClass }, problem: positiveClassProblem},
	{Name: "exposure", Usage: "`COLUMN` of each row's time at risk, or other size, for poisson and tweedie", ShapesData: true,
		Field: func(p *Params) any { return &p.Exposure }, problem: exposureProblem},
	{Name: "tweedie-power", Usage: "power of the mean by which tweedie's variance grows", ShapesData: true,
		Field: func(p *Params) any { return &p.TweediePower }, problem: powerProblem},
	{Name: "event", Usage: "`COLUMN` that is 1 if cox's event was seen at the time in {label}, and 0 if the row is censored", ShapesData: true,
		Field: func(p *Params) any { return &p.Event }, problem: eventProblem},
	{Name: "monotone", Usage: "`FEATURES` with which predictions may only rise or only fall, such as age=1,dose=-1", ShapesData: true,
		Note:  "See [monotone features](objectives.md#monotone-features)",
		Field: func(p *Params) any { return &p.Monotone }, problem: monotoneProblem},
	{Name: "init-model", Usage: "`FILE` of an earlier model to add the rounds to", ShapesData: true,
		Note:  "See [continuing a model](objectives.md#continuing-a-model)",
		Field: func(p *Params) any { return &p.InitModel }, problem: initModelProblem},
	{Name: "rounds", Usage: "boosting rounds", Note: "A round adds one tree, or one for each class of a multiclass model",
		Field: func(p *Params) any { return &p.Rounds }, problem: func(p Params) string { return between(p.Rounds, 1, maxRounds) }},
	{Name: "early-stopping", Usage: "stop after `N` rounds with no lower validation loss, and keep the best round", Note: "0 is off",
		Field:   func(p *Params) any { return &p.EarlyStopping },
		problem: func(p Params) string { return unless(p.EarlyStopping >= 0, "must be a number of rounds, or 0 for off") }},
	{Name: "max-depth", Usage: "depth of each tree", Auto: "6, or 3 under 5,000 rows",
		Field: func(p *Params) any { return &p.MaxDepth }, problem: func(p Params) string { return between(p.MaxDepth, 1, maxDepth) }},
	{Name: "learning-rate", Usage: "factor on each leaf's value", Auto: "0.3, or 0.1 under 5,000 rows",
		Field: func(p *Params) any { return &p.LearningRate }, problem: func(p Params) string { return share(p.LearningRate) }},
	{Name: "lambda", Usage: "L2 penalty on leaf values",
		Field: func(p *Params) any { return &p.Lambda }, problem: func(p Params) string { return fromZero(p.Lambda) }},
	{Name: "min-child-weight", Usage: "least sum of hessians in a leaf",
		Field: func(p *Params) any { return &p.MinChildWeight }, problem: func(p Params) string { return fromZero(p.MinChildWeight) }},
	{Name: "min-leaf-rows", Usage: "fewest rows in a leaf, over all parties", Auto: "10",
		Field:   func(p *Params) any { return &p.MinLeafRows },
		problem: func(p Params) string { return unless(p.MinLeafRows >= 1, "must be at least 1") }},
	{Name: "min-category-rows", Usage: "fewest rows of a category, over all parties", Auto: "10", ShapesData: true,
		Note:    "Rarer ones are not named, and count as missing. At 1, a column of identifiers is not refused",
		Field:   func(p *Params) any { return &p.MinCategoryRows },
		problem: func(p Params) string { return unless(p.MinCategoryRows >= 1, "must be at least 1") }},
	{Name: "max-bins", Usage: "most bins for a numeric feature", Note: "At most 255 hold numbers; missing values have one of their own",
		Auto: "256, or one for every 20 rows under 5,000", ShapesData: true,
		Field: func(p *Params) any { return &p.MaxBins }, problem: func(p Params) string { return between(p.MaxBins, 2, MaxBins) }},
	{Name: "subsample", Usage: "share of the rows that each round learns from",
		Note:  "Rows are picked by a hash of their values, so exact duplicates go together",
		Field: func(p *Params) any { return &p.Subsample }, problem: func(p Params) string { return share(p.Subsample) }},
	{Name: "colsample", Usage: "share of the features that each tree may use",
		Field: func(p *Params) any { return &p.Colsample }, problem: func(p Params) string { return share(p.Colsample) }},
	{Name: "seed", Usage: "seed of {subsample} and {colsample}", Field: func(p *Params) any { return &p.Seed }},
	{Name: "gradient-bits", Usage: "bits of a typical row's gradient", Auto: "8", Note: "More bits are more exact, and take more traffic",
		Field: func(p *Params) any { return &p.GradientBits }, problem: func(p Params) string { return between(p.GradientBits, 6, 24) }},
	{Name: "pipeline", Usage: "grow several trees at once, for about one round trip a tree on a slow link",
		Note:  "It gives a slightly different model. See [slow links](slow-links.md)",
		Field: func(p *Params) any { return &p.Pipeline }, problem: pipelineProblem},
}

func unless(ok bool, problem string) string {
	if ok {
		return ""
	}
	return problem
}

func between(v, least, most int) string {
	return unless(v >= least && v <= most, fmt.Sprintf("must be from %d to %d", least, most))
}

func share(v float64) string { return unless(v > 0 && v <= 1, "must be above 0 and at most 1") }

func fromZero(v float64) string {
	return unless(v >= 0 && !math.IsInf(v, 0), "must be a number from 0 up")
}
