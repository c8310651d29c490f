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
	{Name: "label", Usage: "`COLUMN` to predict", ShapesData: true,
		Field: func(p *Params) any { return &p.Label }, problem: labelProblem},
	{Name: "categorical", Usage: "`COLUMNS` that hold categories, whose names the other parties will see",
		ShapesData: true,
		Field:      func(p *Params) any { return &p.Categorical }, problem: categoricalProblem},
	{Name: "schema", Usage: "`FILE` that lists the study's columns and the values that they may hold",
		ShapesData: true, Field: func(p *Params) any { return &p.Schema }, problem: schemaProblem},
	{Name: "weight", Usage: "`COLUMN` of row weights, which also weight the metrics", ShapesData: true,
		Field: func(p *Params) any { return &p.Weight }, problem: weightProblem},
	{Name: "objective", Usage: "binary, multiclass, regression, poisson, tweedie or cox (default: one of the first three, by the labels)",
		ShapesData: true,
		Field:      func(p *Params) any { return (*string)(&p.Objective) }, problem: objectiveProblem},
	{Name: "positive-class", Usage: "the `LABEL` whose probability a binary model gives (default: the last in sorted order)", ShapesData: true,
		Field: func(p *Params) any { return &p.PositiveClass }, problem: positiveClassProblem},
	{Name: "exposure", Usage: "`COLUMN` of each row's time at risk, or other size, for poisson and tweedie", ShapesData: true,
		Field: func(p *Params) any { return &p.Exposure }, problem: exposureProblem},
	{Name: "tweedie-power", Usage: "tweedie's variance grows as the mean to this power", ShapesData: true,
		Field: func(p *Params) any { return &p.TweediePower }, problem: powerProblem},
	{Name: "event", Usage: "`COLUMN` for cox: 1 if the event happened at the time in {label}, 0 if the row is censored", ShapesData: true,
		Field: func(p *Params) any { return &p.Event }, problem: eventProblem},
	{Name: "monotone", Usage: "`FEATURES` with which predictions may only rise or only fall, such as age=1,dose=-1", ShapesData: true,
		Field: func(p *Params) any { return &p.Monotone }, problem: monotoneProblem},
	{Name: "init-model", Usage: "`FILE` of an earlier model to add the rounds to", ShapesData: true,
		Field: func(p *Params) any { return &p.InitModel }, problem: initModelProblem},
	{Name: "rounds", Usage: "boosting rounds, each of which adds one tree, or one for each class",
		Field: func(p *Params) any { return &p.Rounds }, problem: func(p Params) string { return between(p.Rounds, 1, maxRounds) }},
	{Name: "early-stopping", Usage: "stop after `N` rounds with no lower validation loss, and keep the best round",
		Field:   func(p *Params) any { return &p.EarlyStopping },
		problem: func(p Params) string { return unless(p.EarlyStopping >= 0, "must be a number of rounds, or 0 for off") }},
	{Name: "max-depth", Usage: "depth of each tree", Auto: "6, or 4 under 10,000 rows and 3 under 5,000",
		Field: func(p *Params) any { return &p.MaxDepth }, problem: func(p Params) string { return between(p.MaxDepth, 1, maxDepth) }},
	{Name: "learning-rate", Usage: "factor on each leaf's value", Auto: "0.3, or 0.1 under 20,000 rows",
		Field: func(p *Params) any { return &p.LearningRate }, problem: func(p Params) string { return share(p.LearningRate) }},
	{Name: "lambda", Usage: "L2 penalty on leaf values",
		Field: func(p *Params) any { return &p.Lambda }, problem: func(p Params) string { return fromZero(p.Lambda) }},
	{Name: "min-child-weight", Usage: "least sum of hessians in a leaf",
		Field: func(p *Params) any { return &p.MinChildWeight }, problem: func(p Params) string { return fromZero(p.MinChildWeight) }},
	{Name: "min-leaf-rows", Usage: "fewest rows in a leaf, over all parties", Auto: "10",
		Field:   func(p *Params) any { return &p.MinLeafRows },
		problem: func(p Params) string { return unless(p.MinLeafRows >= 1, "must be at least 1") }},
	{Name: "min-category-rows", Usage: "a category with fewer rows, over all parties, is not named and counts as missing", Auto: "10", ShapesData: true,
		Field:   func(p *Params) any { return &p.MinCategoryRows },
		problem: func(p Params) string { return unless(p.MinCategoryRows >= 1, "must be at least 1") }},
	{Name: "max-bins", Usage: "most bins for a numeric feature",
		Auto: "256, or one for every 20 rows under 5,000", ShapesData: true,
		Field: func(p *Params) any { return &p.MaxBins }, problem: func(p Params) string { return between(p.MaxBins, 2, MaxBins) }},
	{Name: "subsample", Usage: "share of the rows that each round learns from",
		Field: func(p *Params) any { return &p.Subsample }, problem: func(p Params) string { return share(p.Subsample) }},
	{Name: "colsample", Usage: "share of the features that each tree may use",
		Field: func(p *Params) any { return &p.Colsample }, problem: func(p Params) string { return share(p.Colsample) }},
	{Name: "seed", Usage: "seed of {subsample}, of {colsample} and of cv's folds", Field: func(p *Params) any { return &p.Seed }},
	{Name: "gradient-bits", Usage: "precision of the gradients; more bits take more traffic", Auto: "8",
		Field: func(p *Params) any { return &p.GradientBits }, problem: func(p Params) string { return between(p.GradientBits, 6, 24) }},
	{Name: "pipeline", Usage: "grow several trees at once, which is faster on a slow link and changes the model slightly",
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
