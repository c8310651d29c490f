package private

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// addTrees writes the additive models as one tree for each feature and output.
func (f *fitting) addTrees(m *model.Model) {
	base := f.outputs[0].base.sum / averagedRounds
	switch m.Objective {
	case model.Binary:
		const surest = 1e-6
		m.Base = float32(min(max(sigmoid(base), surest), 1-surest))
	case model.Regression:
		m.Base = float32(f.centre + times(base, f.spread))
	}
	for i, feature := range f.features {
		for _, output := range f.outputs {
			s := output.shapes[i]
			values := make([]float64, len(s.terms))
			for bin, t := range s.terms {
				values[bin] = t.sum / averagedRounds
				if i == 0 && m.Objective == model.Multiclass { // a model file has one base for all classes
					values[bin] += output.base.sum / averagedRounds
				}
			}
			b := treeBuilder{column: feature, index: int32(i), values: values, covers: s.hessians, scale: f.spread, tree: make(model.Tree, 1)}
			b.fill(0, 0, len(values))
			m.Trees = append(m.Trees, b.tree)
		}
	}
}

// A treeBuilder makes a balanced tree with a leaf for each of a feature's bins. Its covers are released
// hessians, so the gains add up to the variance that the feature gives the predictions.
type treeBuilder struct {
	*column
	index          int32
	values, covers []float64 // by bin
	scale          float64   // of the values
	tree           model.Tree
}

// fill makes a node of the bins from first up to end, and returns their mean value and their cover.
func (b *treeBuilder) fill(node, first, end int) (value, cover float64) {
	n := model.Node{}
	value, cover = b.values[first], b.covers[first]
	if end-first > 1 {
		middle, left := (first+end)/2, len(b.tree)
		b.tree = append(b.tree, model.Node{}, model.Node{})
		leftValue, leftCover := b.fill(left, first, middle)
		rightValue, rightCover := b.fill(left+1, middle, end)
		cover = leftCover + rightCover
		value = (times(leftValue, leftCover) + times(rightValue, rightCover)) / cover
		n = b.split(middle, end)
		n.Left, n.Gain = int32(left), float32(leftCover*rightCover/cover*(leftValue-rightValue)*(leftValue-rightValue))
	}
	n.Value, n.Cover = float32(value*b.scale), float32(cover)
	b.tree[node] = n
	return value, cover
}

// split sends the bins from first up to end to the right. Missing values have the leftmost leaf.
func (b *treeBuilder) split(first, end int) model.Node {
	n := model.Node{Feature: b.index, MissingLeft: true}
	switch {
	case b.Categorical:
		for bin := first; bin < end; bin++ {
			n.Right.Add(uint8(bin - 1))
		}
	case first == 1:
		n.Threshold = -math.MaxFloat32
	default:
		n.Threshold = float32(b.bounds[first-1])
	}
	return n
}
