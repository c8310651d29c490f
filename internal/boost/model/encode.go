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

	for _, feature := range m.Features {
		kind := "float"
		if feature.Categorical {
			kind = "c"
		}
		l.FeatureNames, l.FeatureTypes = append(l.FeatureNames, feature.Name), append(l.FeatureTypes, kind)
	}
	var err error
	l.Attributes, err = m.attributes()
	if err != nil {
		return nil, err
	}

	l.Param.BaseScore = strconv.FormatFloat(float64(m.Base), 'E', -1, 32)
	l.Param.Features, l.Param.Targets = len(m.Features), 1
	l.Objective.Name = objectiveNames[m.Objective]
	switch m.Objective {
	case Multiclass:
		l.Param.Classes = len(m.Classes)
		l.Objective.Softmax = map[string]string{"num_class": strconv.Itoa(len(m.Classes))}
	case Binary, Regression:
		l.Objective.Loss = map[string]string{"scale_pos_weight": "1"}
	case Poisson:
		l.Objective.Poisson = map[string]string{"max_delta_step": "0.7"}
	case Tweedie:
		l.Objective.Tweedie = map[string]string{powerParameter: strconv.FormatFloat(float64(m.Power), 'g', -1, 32)}
	case Cox:
	}

	l.Booster.Name = "gbtree"
	b := &l.Booster.Model
	if slices.Contains(l.FeatureTypes, "c") {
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

func (m *Model) attributes() (map[string]string, error) {
	categories, directions := map[string][]string{}, map[string]int{}
	for _, feature := range m.Features {
		if feature.Categorical {
			categories[feature.Name] = feature.Categories
		}
		if feature.Direction != 0 {
			directions[feature.Name] = feature.Direction
		}
	}
	attributes := map[string]string{formatAttribute: formatVersion, labelAttribute: m.Label}
	inJSON := map[string]any{classesAttribute: append([]string{}, m.Classes...), categoriesAttribute: categories}
	if m.Schema != nil {
		attributes[formatAttribute], inJSON[schemaAttribute] = formatWithSchema, m.Schema
	}
	if m.Objective.LogLink() {
		attributes[formatAttribute] = formatWithLogLink
	}
	if m.Exposure != "" {
		attributes[exposureAttribute] = m.Exposure
	}
	if m.Event != "" {
		attributes[eventAttribute] = m.Event
	}
	if m.Privacy != nil {
		inJSON[privacyAttribute] = m.Privacy
	}
	if len(directions) > 0 {
		inJSON[monotoneAttribute] = directions
	}
	for name, value := range inJSON {
		text, err := marshal(value)
		if err != nil {
			return nil, err
		}
		attributes[name] = string(text)
	}
	return attributes, nil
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
