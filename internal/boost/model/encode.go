package model

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Encode returns the model as XGBoost's JSON. Equal models give equal bytes.
func (m *Model) Encode() ([]byte, error) {
	var f file
	f.Version = [3]int{3, 2, 0}
	l := &f.Learner

	categories := map[string][]string{}
	for _, feature := range m.Features {
		kind := "float"
		if feature.Categorical {
			kind, categories[feature.Name] = "c", feature.Categories
		}
		l.FeatureNames, l.FeatureTypes = append(l.FeatureNames, feature.Name), append(l.FeatureTypes, kind)
	}
	classesJSON, err1 := marshal(append([]string{}, m.Classes...))
	categoriesJSON, err2 := marshal(categories)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	l.Attributes = map[string]string{
		formatAttribute:     formatVersion,
		labelAttribute:      m.Label,
		classesAttribute:    string(classesJSON),
		categoriesAttribute: string(categoriesJSON),
	}

	l.Param.BaseScore = strconv.FormatFloat(float64(m.Base), 'E', -1, 32)
	l.Param.Features, l.Param.Targets = len(m.Features), 1
	l.Objective.Name = objectiveNames[m.Objective]
	if m.Objective == Multiclass {
		l.Param.Classes = len(m.Classes)
		l.Objective.Softmax = map[string]string{"num_class": strconv.Itoa(len(m.Classes))}
	} else {
		l.Objective.Loss = map[string]string{"scale_pos_weight": "1"}
	}

	l.Booster.Name = "gbtree"
	b := &l.Booster.Model
	if len(categories) > 0 {
		b.Cats = m.encoder()
	}
	b.Param.ParallelTrees, b.Param.Trees = 1, len(m.Trees)
	b.RoundStarts, b.TreeOutputs, b.Trees = []int{0}, []int{}, []fileTree{}
	for i, tree := range m.Trees {
		b.Trees, b.TreeOutputs = append(b.Trees, m.encodeTree(i, tree)), append(b.TreeOutputs, i%m.Outputs())
		if (i+1)%m.Outputs() == 0 {
			b.RoundStarts = append(b.RoundStarts, i+1)
		}
	}
	out, err := marshal(f)
	return append(out, '\n'), err
}

func (m *Model) encodeTree(id int, tree Tree) fileTree {
	none := []int32{}
	t := fileTree{ID: id, Categories: none, CategoryNodes: none, CategorySegments: none, CategorySizes: none}
	t.Param.Features, t.Param.Nodes, t.Param.LeafSize = len(m.Features), len(tree), 1
	t.Parents = slices.Repeat([]int32{math.MaxInt32}, len(tree))
	for i, n := range tree {
		left, right, condition, categorical := int32(-1), int32(-1), n.Value, false
		if n.Left != 0 {
			left, right, condition, categorical = n.Left, n.Left+1, n.Threshold, m.Features[n.Feature].Categorical
			t.Parents[left], t.Parents[right] = int32(i), int32(i)
		}
		if categorical {
			start := int32(len(t.Categories))
			for category := range uint8(MaxNames) {
				if n.Right.Has(category) {
					t.Categories = append(t.Categories, int32(category))
				}
			}
			t.CategoryNodes = append(t.CategoryNodes, int32(i))
			t.CategorySegments = append(t.CategorySegments, start)
			t.CategorySizes = append(t.CategorySizes, int32(len(t.Categories))-start)
		}
		t.Left, t.Right = append(t.Left, left), append(t.Right, right)
		t.Features, t.Conditions = append(t.Features, n.Feature), append(t.Conditions, condition)
		t.SplitTypes, t.DefaultLeft = append(t.SplitTypes, step(categorical)), append(t.DefaultLeft, step(n.MissingLeft))
		t.BaseWeights = append(t.BaseWeights, n.Value)
		t.LossChanges, t.Hessians = append(t.LossChanges, n.Gain), append(t.Hessians, n.Cover)
	}
	return t
}

// encoder returns nil unless each feature's categories are all integers or all ASCII: XGBoost 3.2 mangles other names.
func (m *Model) encoder() *encoder {
	const int64Type = 15
	e := &encoder{Segments: []int{0}, Sorted: []int{}}
	for _, feature := range m.Features {
		integers := encoderColumn{Type: int64Type}
		words := encoderColumn{Offsets: []int{}, Values: []int64{}}
		for i, name := range feature.Categories {
			if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
				return nil
			}
			if v, err := strconv.ParseInt(name, 10, 64); err == nil {
				integers.Values = append(integers.Values, v)
			}
			if i == 0 {
				words.Offsets = append(words.Offsets, 0)
			}
			for _, c := range name {
				words.Values = append(words.Values, int64(c))
			}
			words.Offsets = append(words.Offsets, len(words.Values))
			e.Sorted = append(e.Sorted, i)
		}
		switch {
		case len(feature.Categories) > 0 && len(integers.Values) == len(feature.Categories) && slices.IsSorted(integers.Values):
			e.Columns = append(e.Columns, integers)
		case feature.Categorical && len(feature.Categories) == 0, !slices.IsSorted(feature.Categories):
			return nil
		default:
			e.Columns = append(e.Columns, words)
		}
		e.Segments = append(e.Segments, len(e.Sorted))
	}
	return e
}
