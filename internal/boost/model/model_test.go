package model

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func example(t testing.TB) (*Model, string) {
	m := &Model{
		Objective: Regression, Label: "y", Classes: []string{}, Base: 100,
		Features: []Feature{{Name: "x"}, {Name: "ward", Categorical: true, Categories: []string{"a", "b", "c"}}},
		Trees: []Tree{{
			{Left: 1, Threshold: 2, MissingLeft: true, Gain: 3}, {Value: 1},
			{Left: 3, Feature: 1, Right: Set{0b100}, Gain: 1}, {Value: 2}, {Value: 3},
		}},
	}
	encoded, err := m.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return m, string(encoded)
}

func TestAModelPredictsAndSurvivesSaving(t *testing.T) {
	m, encoded := example(t)
	if loaded, err := Decode([]byte(encoded)); err != nil || !reflect.DeepEqual(loaded, m) {
		t.Fatalf("%+v, %v", loaded, err)
	}
	nan, got := float32(math.NaN()), make([]float32, 5)
	m.Margins([][]float32{got}, [][]float32{{1.9, nan, 2, 2, 2}, {2, 2, 1, 2, nan}})
	if !slices.Equal(got, []float32{101, 101, 102, 103, 103}) || !slices.Equal(m.Importance(), []float64{0.75, 0.25}) {
		t.Error(got, m.Importance())
	}
}

func TestAModelOpensWithTheNaNThatAnOlderXGBoostWrites(t *testing.T) {
	m, _ := example(t)
	m.Features[0].Name = "a,NaN"
	encoded, _ := m.Encode()
	changed := strings.Replace(string(encoded), `"split_conditions":[2E+00,1E+00,0E+00`, `"split_conditions":[2E+00,1E+00,NaN`, 1)
	loaded, err := Decode([]byte(changed))
	if err != nil || changed == string(encoded) || !reflect.DeepEqual(loaded, m) {
		t.Errorf("%+v, %v", loaded, err)
	}
}

func TestADamagedModelIsRefusedOrStillSafeToPredictWith(t *testing.T) {
	_, encoded := example(t)
	for i, c := range encoded {
		if c < '0' || c > '9' {
			continue
		}
		for _, number := range []string{"0", "4", "-1", "999", "1,1", ""} {
			if m, err := Decode([]byte(encoded[:i] + number + encoded[i+1:])); err == nil {
				m.Margins([][]float32{{0}}, [][]float32{{5}, {2}})
			}
		}
	}
	for content, want := range map[string]string{
		encoded[:200]: "damaged",
		strings.Replace(encoded, `"tree_info":[0]`, `"tree_info":[1]`, 1): "tree 0",
		strings.Replace(encoded, "gbtree\"", "dart\"", 1):                 "unknown booster",
		`{"version":"4","learner":{"attributes":{"fedcomm_format":"4"}}}`: "upgrade",
		"{}": "not a model from fedcomm",
		strings.Replace(encoded, `"fedcomm_format":"1"`, `"fedcomm_format":"4"`, 1): "upgrade",
		"{L\x00\x00\x00\x00\x00\x00\x00\x07learner":                                 "ends in .json",
		strings.Replace(encoded, `"left_children":[1`, `"left_children":[0`, 1):     "tree 0",
	} {
		if _, err := Decode([]byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	m, encoded := example(f)
	f.Add([]byte(encoded))
	m.Classes, m.Base, m.Trees = []string{"ill", "well"}, 0.5, append(m.Trees, Tree{{Value: 1}})
	for _, m.Objective = range []Objective{Binary, Multiclass} {
		seed, err := m.Encode()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			return
		}
		predict := func(m *Model) string {
			margins := make([][]float32, m.Outputs())
			for k := range margins {
				margins[k] = make([]float32, 4)
			}
			m.Margins(margins, slices.Repeat([][]float32{{0, 2, 254, float32(math.NaN())}}, len(m.Features)))
			return fmt.Sprint(margins, m.Importance())
		}
		saved, err := m.Encode()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := Decode(saved); err != nil || predict(again) != predict(m) {
			t.Fatalf("the model does not survive saving: %v", err)
		}
	})
}
