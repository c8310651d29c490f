package model

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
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
	schemaJSON, err3 := marshal(m.Schema)
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	l.Attributes = map[string]string{
		formatAttribute:     formatVersion,
		labelAttribute:      m.Label,
		classesAttribute:    string(classesJSON),
		categoriesAttribute: string(categoriesJSON),
	}
	if m.Schema != nil {
		l.Attributes[formatAttribute], l.Attributes[schemaAttribute] = formatWithSchema, string(schemaJSON)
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
	if len(out) >= MaxBytes {
		return nil, errors.New("the model is past the limit of 2 GiB; train fewer or shallower trees")
	}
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

func (m *Model) encoder() *encoder {
	e := &encoder{Segments: []int{0}, Sorted: []int{}}
	for _, feature := range m.Features {
		names := feature.Categories
		order := make([]int, len(names))
		for i := range order {
			order[i] = i
		}
		column, ok := integerColumn(names)
		if !ok {
			column = textColumn(names)
			slices.SortFunc(order, func(a, b int) int { return strings.Compare(names[a], names[b]) })
		}
		e.Columns = append(e.Columns, column)
		e.Sorted = append(e.Sorted, order...)
		e.Segments = append(e.Segments, len(e.Sorted))
	}
	return e
}

func integerColumn(names []string) (column encoderColumn, ok bool) {
	const int64Type = 15
	column.Type = int64Type
	for _, name := range names {
		v, err := strconv.ParseInt(name, 10, 64)
		if err != nil {
			return column, false
		}
		column.Values = append(column.Values, v)
	}
	return column, len(names) > 0 && slices.IsSorted(column.Values)
}

func textColumn(names []string) encoderColumn {
	column := encoderColumn{Offsets: []int{}, Bytes: []int{}, Values: []int64{}}
	for i, name := range names {
		if i == 0 {
			column.Offsets = append(column.Offsets, 0)
		}
		for _, b := range []byte(name) {
			column.Bytes = append(column.Bytes, int(b))
			column.Values = append(column.Values, int64(int8(b)))
		}
		column.Offsets = append(column.Offsets, len(column.Bytes))
	}
	return column
}
