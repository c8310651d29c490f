// Package model holds boosted trees, predicts with them, and stores them in XGBoost's JSON format.
package model

import (
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// Objective is the loss that a model was trained for.
type Objective string

// The objectives: XGBoost's binary:logistic, multi:softprob, reg:squarederror, count:poisson, reg:tweedie and survival:cox.
const (
	Binary     Objective = "binary"
	Multiclass Objective = "multiclass"
	Regression Objective = "regression"
	Poisson    Objective = "poisson"
	Tweedie    Objective = "tweedie"
	Cox        Objective = "cox"
)

// Objectives lists them all.
var Objectives = []Objective{Binary, Multiclass, Regression, Poisson, Tweedie, Cox}

// Quantity reports whether labels are quantities, not classes.
func (o Objective) Quantity() bool { return o == Regression || o.LogLink() }

// LogLink reports whether a margin is the logarithm of the prediction.
func (o Objective) LogLink() bool { return o == Poisson || o == Tweedie || o == Cox }

// The range of a Tweedie model's power.
const (
	MinPower = 1.01
	MaxPower = 1.99
)

// MaxNames is the most classes, or categories of one feature, that a model can have.
const MaxNames = 255

// Limits on a model and on a checkpoint, which holds one. A node takes about 100 bytes of a file.
const (
	MaxNodes = 1 << 24
	MaxBytes = 2 << 30
)

// Model is a sum of trees.
type Model struct {
	Objective Objective
	Label     string
	Exposure  string   // the column by which a Poisson or Tweedie model's rate is multiplied, if any
	Event     string   // for Cox, the column that says whether the label is the time of an event
	Power     float32  // for Tweedie
	Classes   []string // for Binary, the negative class and then the positive one
	Features  []Feature
	Schema    *study.Schema // how its rows were read; may be nil
	Privacy   *Guarantee    // nil unless it was trained with differential privacy
	Base      float32       // the prediction without trees; for Binary a probability
	Trees     []Tree        // round after round, each with one tree for every output
}

// A Guarantee is the differential privacy that a result has.
type Guarantee struct {
	Epsilon float64 `json:"epsilon"`
	Delta   float64 `json:"delta"`
	Rho     float64 `json:"rho"`
	Parties int     `json:"parties"`
	// Colluders is the number of parties whose noise is not counted on. It may be more than was asked for.
	Colluders int    `json:"colluders"`
	Statement string `json:"statement"` // for a privacy officer
}

// Feature is one input column.
type Feature struct {
	Name        string
	Categorical bool
	Categories  []string // a category's value is its index here
	Direction   int      // 1 if predictions never fall as the feature rises, -1 if they never rise, and otherwise 0
}

// Tree has its root first. The right child of a node follows the left one, and both follow their parent.
type Tree []Node

// Node is a split, or a leaf if Left is 0.
type Node struct {
	Left        int32
	Feature     int32
	Threshold   float32 // smaller values go left
	Right       Set     // for a categorical feature, the categories that go right
	MissingLeft bool
	Value       float32 // a leaf's output; for a split, what it would be as a leaf
	Gain, Cover float32
}

// Set is a set of categories.
type Set [4]uint64

// Add puts a category in the set.
func (s *Set) Add(category uint8) { s[category>>6] |= 1 << (category & 63) }

// Has reports whether a category is in the set.
func (s *Set) Has(category uint8) bool { return s[category>>6]>>(category&63)&1 != 0 }

// Outputs is the number of trees in a round.
func (m *Model) Outputs() int {
	if m.Objective == Multiclass {
		return len(m.Classes)
	}
	return 1
}

// BaseMargin is the value to which the trees are added.
func (m *Model) BaseMargin() float32 {
	if m.Objective == Binary {
		return -float32(exactmath.Log(float64(1/m.Base - 1)))
	}
	if m.Objective.LogLink() {
		return float32(exactmath.Log(float64(m.Base)))
	}
	return m.Base
}

// Margins sets margins[output][row] from columns[feature][row], where NaN is a missing value.
// It adds in float32 and in XGBoost's order, so that the two agree to the last bit.
func (m *Model) Margins(margins, columns [][]float32) {
	base := m.BaseMargin()
	for _, output := range margins {
		for row := range output {
			output[row] = base
		}
	}
	for i, tree := range m.Trees {
		output := margins[i%len(margins)]
		for row := range output {
			n := &tree[0]
			for n.Left != 0 {
				v, next := columns[n.Feature][row], n.Left
				switch {
				case v != v:
					next += step(!n.MissingLeft)
				case m.Features[n.Feature].Categorical:
					next += step(n.Right.Has(uint8(v)))
				default:
					next += step(v >= n.Threshold)
				}
				n = &tree[next]
			}
			output[row] += n.Value
		}
	}
}

func step(right bool) int32 {
	if right {
		return 1
	}
	return 0
}

// Sigmoid turns a Binary model's margin into the positive class's probability.
func Sigmoid(margin float32) float64 { return 1 / (1 + exactmath.Exp(-float64(margin))) }

// Rate turns a margin with a log link into the mean for one unit of exposure, or for Cox, the hazard ratio.
func Rate(margin float32) float64 { return exactmath.Exp(float64(margin)) }

// Softmax sets the probabilities of one row's classes, and returns the likeliest class and the log of the divisor.
func Softmax(probabilities []float64, margins [][]float32, row int) (best int, logSum float64) {
	for k := range margins {
		if margins[k][row] > margins[best][row] {
			best = k
		}
	}
	top, sum := float64(margins[best][row]), 0.0
	for k := range margins {
		probabilities[k] = exactmath.Exp(float64(margins[k][row]) - top)
		sum += probabilities[k]
	}
	for k := range margins {
		probabilities[k] /= sum
	}
	return best, top + exactmath.Log(sum)
}

// Importance returns each feature's share of the gain of all splits.
func (m *Model) Importance() []float64 {
	shares, total := make([]float64, len(m.Features)), 0.0
	for _, tree := range m.Trees {
		for _, n := range tree {
			if n.Left != 0 {
				shares[n.Feature] += float64(n.Gain)
				total += float64(n.Gain)
			}
		}
	}
	for i := range shares {
		if total > 0 {
			shares[i] /= total
		}
	}
	return shares
}
