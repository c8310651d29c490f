package training

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/cmd/internal/schemafile"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

const studySchema = `classes = [0, "1"]
[columns]
ward = { categories = ["ward 0", "ward 1", "ward 2", "ward 3", "ward 4", "ward 5", "ward 6", "unused"], missing = ["unknown"] }
age = { range = [18, 110], missing = [0, "refused", "NA"] }
a = {}
`

func studySites(export func([]string) []string) []*party {
	parties := hospitals(model.Binary, 1, 1, export)
	for _, p := range parties {
		p.schema, p.params.Categorical = studySchema, nil
	}
	return parties
}

func TestASchemaReadsOnlyItsColumnsAndKnowsTheCodesForMissingValues(t *testing.T) {
	want := mustTrain(t, studySites(slices.Clone)...)
	var names []string
	for _, f := range want.Model.Features {
		names = append(names, f.Name)
	}
	if fmt.Sprint(names) != "[ward age a]" || slices.Contains(want.Model.Features[0].Categories, "unused") {
		t.Fatalf("the features are %+v", want.Model.Features)
	}
	parties := studySites(func(rows []string) []string {
		code := func(codes ...string) func(int, string) string {
			return func(row int, was string) string {
				if was == "" {
					return codes[row%len(codes)]
				}
				return was
			}
		}
		rows = withCell(rows, ageColumn, code("0", "0.0", "Refused"))
		rows = withCell(rows, wardColumn, code("UNKNOWN"))
		return withCell(rows, 1, func(int, string) string { return "a name" })
	})
	parties[1].data = strings.Replace(parties[1].data, "age", "Alter", 1)
	parties[1].rename = map[string]string{"alter": "age"}
	// The same schema, as another party typed it.
	parties[2].schema = "\ufeff" + strings.NewReplacer(`[0, "1"]`, `["1", 0.0] # sorted`, "\n", "\r\n", "a = {}", "[columns.a]").Replace(studySchema)
	if !bytes.Equal(mustTrain(t, parties...).File, want.File) {
		t.Error("the model differs from that of the clean files")
	}
}

func TestAValueOutsideTheSchemaIsRefusedWithItsLineAndShownToNoOtherParty(t *testing.T) {
	for column, c := range map[int]struct{ cell, want string }{
		ageColumn:   {"77777", `line 9, column "age": holds a value outside the schema's range of 18 to 110`},
		wardColumn:  {"77777", `line 9, column "ward": holds a value that is not among the schema's categories`},
		labelColumn: {"77777", `line 9, column "y": holds a value that is not among the schema's classes`},
	} {
		parties := studySites(func(rows []string) []string {
			return slices.Concat(rows[:7], withCell(rows[7:8], column, func(int, string) string { return c.cell }), rows[8:])
		})
		mustRefuse(t, parties, c.want)
		for rank, p := range parties {
			if strings.Contains(p.err.Error(), c.cell) != (rank == 1) {
				t.Errorf("rank %d: %v", rank, p.err)
			}
		}
	}
}

func TestPartiesMustHaveOneSchema(t *testing.T) {
	parties := studySites(slices.Clone)
	parties[2].schema = strings.Replace(studySchema, "110", "120", 1)
	mustRefuse(t, parties, "--schema is", "at rank 2")
}

func TestTheSchemasClassesHoldEvenWithoutRows(t *testing.T) {
	parties := []*party{labelled("a", "a"), labelled("c")}
	for _, p := range parties {
		p.schema = "classes = ['c', 'b', 'a']\ncolumns.x = {}"
	}
	if m := mustTrain(t, parties...).Model; fmt.Sprint(m.Objective, m.Classes) != "multiclass[a b c]" {
		t.Errorf("%s %v", m.Objective, m.Classes)
	}
	mustRefuse(t, parties[:1], "nothing to learn")
}

func TestAMistakeInASchemaIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "lists no column",
		"[columns]\nx = { range = [1, 2 }":       "line 2",
		"[columns]\nx = { rnage = [1, 2] }":      `"columns.x.rnage" is unknown`,
		"[columns]\nx = {}\nclasses = [0, 1]":    "classes",
		"[columns]\nx = { range = [2, 1] }":      "[least, most]",
		"[columns]\nx = { range = [1, nan] }":    "[least, most]",
		"[columns]\nx = {}\nX = {}":              "listed twice",
		"[columns]\nx = { categories = [] }":     "from 1 to 255",
		"[columns]\nx.categories = [1, '1.0']":   "repeats",
		"[columns]\nx.categories = [2024-01-01]": "in quotes",
		"classes = [1]\n[columns]\nx = {}":       "from 2 to 255",
		"[columns]\ny = { categories = [0, 1] }": "under classes",
		"[columns]\nz = {}":                      `no column is named "z"`,

		"[columns]\nx = { categories = [1], missing = [1] }":  "both a category and missing",
		"[columns]\nx = { categories = [1], range = [0, 1] }": "not both",
	} {
		p := labelled("0", "1")
		p.schema = text + "\n"
		mustRefuse(t, []*party{p}, want)
	}
}

func FuzzSchema(f *testing.F) {
	f.Add(studySchema)
	f.Add("columns.x.range = [-inf, 1e300]")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := schemafile.Parse([]byte(text), "study.toml", "--schema")
		if err != nil {
			return
		}
		m := &model.Model{Objective: model.Regression, Features: []model.Feature{{Name: "x"}}, Schema: s}
		encoded, err := m.Encode()
		if err == nil {
			m, err = model.Decode(encoded)
		}
		if err != nil || m.Schema.Digest() != s.Digest() {
			t.Fatalf("the schema does not survive in a model: %v", err)
		}
	})
}
