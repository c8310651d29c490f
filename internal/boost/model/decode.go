package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// XGBoost 2.1 writes NaN, which JSON lacks, as the threshold of a categorical split.
var conditions = regexp.MustCompile(`"split_conditions":\s*\[[^\]"]*NaN[^\]"]*\]`)

// Decode is the inverse of [Model.Encode], also after XGBoost has saved the model again. A model that it accepts is safe to predict with.
func Decode(data []byte) (*Model, error) {
	if bytes.HasPrefix(data, []byte("{L")) {
		return nil, errors.New("this model is in XGBoost's binary UBJSON format; load it in XGBoost, and save it under a name that ends in .json")
	}
	if bytes.Contains(data, []byte("NaN")) {
		data = conditions.ReplaceAllFunc(data, func(list []byte) []byte { return bytes.ReplaceAll(list, []byte("NaN"), []byte("0")) })
	}
	var f file
	err := json.Unmarshal(data, &f) // it reads on past a field of another type, which a later format may have
	switch version := f.Learner.Attributes[formatAttribute]; {
	case version != formatVersion && version != formatWithSchema && version != formatWithLogLink && version != "":
		return nil, fmt.Errorf("the model has format %.20q and this fedcomm reads formats up to %s; upgrade fedcomm", version, formatWithLogLink)
	case err != nil:
		return nil, fmt.Errorf("this is not a model, or it is damaged (%w); give the file that fedcomm train wrote", err)
	case version == "":
		return nil, errors.New("this is not a model from fedcomm train; give the file that it wrote, or use the program that made this one")
	}
	m, err := f.decode()
	if err != nil {
		return nil, fmt.Errorf("the model is damaged (%w); copy it again", err)
	}
	return m, nil
}

func (f *file) decode() (*Model, error) {
	l := &f.Learner
	m := &Model{Label: l.Attributes[labelAttribute], Exposure: l.Attributes[exposureAttribute], Event: l.Attributes[eventAttribute]}
	for objective, name := range objectiveNames {
		if name == l.Objective.Name {
			m.Objective = objective
		}
	}
	first, _, _ := strings.Cut(strings.Trim(l.Param.BaseScore, "[]"), ",") // XGBoost repeats it for each class
	base, err := strconv.ParseFloat(first, 32)
	m.Base = float32(base)
	var categories map[string][]string
	var directions map[string]int
	if err := errors.Join(err,
		json.Unmarshal([]byte(cmp.Or(l.Attributes[monotoneAttribute], "{}")), &directions),
		json.Unmarshal([]byte(cmp.Or(l.Attributes[privacyAttribute], "null")), &m.Privacy),
		json.Unmarshal([]byte(l.Attributes[classesAttribute]), &m.Classes),
		json.Unmarshal([]byte(l.Attributes[categoriesAttribute]), &categories)); err != nil {
		return nil, err
	}
	if l.Attributes[formatAttribute] == formatWithSchema || l.Attributes[schemaAttribute] != "" {
		if err := json.Unmarshal([]byte(l.Attributes[schemaAttribute]), &m.Schema); err != nil {
			return nil, err
		}
	}
	if m.Objective == Tweedie {
		power, _ := strconv.ParseFloat(l.Objective.Tweedie[powerParameter], 32) // 0 is refused below
		m.Power = float32(power)
	}
	switch {
	case l.Booster.Name != "gbtree":
		return nil, fmt.Errorf("unknown booster %.40q", l.Booster.Name)
	case math.IsNaN(base) || math.IsInf(base, 0):
		return nil, errors.New("its base score is not a number")
	case m.Objective == "":
		return nil, fmt.Errorf("unknown objective %.40q", l.Objective.Name)
	case m.Objective.LogLink() && base <= 0,
		m.Objective == Tweedie && !(m.Power >= MinPower && m.Power <= MaxPower),
		m.Exposure != "" && m.Objective != Poisson && m.Objective != Tweedie,
		(m.Event != "") != (m.Objective == Cox):
		return nil, errors.New("its parameters do not fit its objective")
	case m.Objective == Binary && (len(m.Classes) != 2 || !(base > 0 && base < 1)),
		m.Objective == Multiclass && (len(m.Classes) < 2 || len(m.Classes) > MaxNames),
		m.Objective.Quantity() && len(m.Classes) != 0,
		len(l.Booster.Model.TreeOutputs) != len(l.Booster.Model.Trees),
		len(l.Booster.Model.Trees)%m.Outputs() != 0:
		return nil, errors.New("its classes do not fit its objective and trees")
	case len(l.FeatureNames) == 0:
		return nil, errors.New("it has no features")
	}
	for _, name := range l.FeatureNames {
		names, categorical := categories[name]
		if len(names) > MaxNames {
			return nil, fmt.Errorf("feature %q has too many categories", name)
		}
		m.Features = append(m.Features, Feature{Name: name, Categorical: categorical, Categories: names, Direction: cmp.Compare(directions[name], 0)})
	}
	for i, t := range l.Booster.Model.Trees {
		tree, ok := t.decode(len(m.Features))
		if !ok || l.Booster.Model.TreeOutputs[i] != i%m.Outputs() {
			return nil, fmt.Errorf("tree %d is malformed", i)
		}
		m.Trees = append(m.Trees, tree)
	}
	return m, nil
}

func (t *fileTree) decode(features int) (Tree, bool) {
	size := len(t.Left)
	for _, n := range []int{len(t.Right), len(t.Features), len(t.Conditions), len(t.DefaultLeft), len(t.BaseWeights), len(t.LossChanges), len(t.Hessians)} {
		if n != size || n == 0 {
			return nil, false
		}
	}
	tree := make(Tree, size)
	for i, left := range t.Left {
		n := Node{Value: t.Conditions[i], Cover: t.Hessians[i]}
		if left != -1 {
			if int(left) <= i || int(left) >= size-1 || t.Right[i] != left+1 || t.Features[i] < 0 || int(t.Features[i]) >= features {
				return nil, false
			}
			n.Left, n.Feature, n.Threshold, n.MissingLeft = left, t.Features[i], t.Conditions[i], t.DefaultLeft[i] != 0
			n.Value, n.Gain = t.BaseWeights[i], t.LossChanges[i]
		}
		tree[i] = n
	}
	if len(t.CategorySegments) != len(t.CategoryNodes) || len(t.CategorySizes) != len(t.CategoryNodes) {
		return nil, false
	}
	for k, i := range t.CategoryNodes {
		start, n := int(t.CategorySegments[k]), int(t.CategorySizes[k])
		if i < 0 || int(i) >= size || start < 0 || n < 0 || n > MaxNames || start+n > len(t.Categories) {
			return nil, false
		}
		for _, category := range t.Categories[start : start+n] {
			if category < 0 || category >= MaxNames {
				return nil, false
			}
			tree[i].Right.Add(uint8(category))
		}
	}
	return tree, true
}
