package params

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table in docs/training.md")

func TestReferencePage(t *testing.T) {
	const path, heading = "../../../docs/training.md", "| Flag | Default | Meaning |\n|---|---|---|\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	p := Defaults()
	p.Spell = func(name string) string { return "`--" + name + "`" }
	before, rest, _ := strings.Cut(string(page), heading)
	_, after, _ := strings.Cut(rest, "\n\n")
	want := before + heading
	for _, parameter := range Table {
		meaning := p.Text(strings.ToUpper(parameter.Usage[:1]) + parameter.Usage[1:])
		if parameter.Note != "" {
			meaning += ". " + p.Text(parameter.Note)
		}
		want += fmt.Sprintf("| %s | %s | %s |\n", p.Name(parameter.Name), cmp.Or(parameter.Auto, p.Values()[parameter.Name]), meaning)
	}
	want += "\n" + after
	if *update {
		err = os.WriteFile(path, []byte(want), 0o644)
	} else if string(page) != want {
		t.Error("docs/training.md differs from the table; run `make generate`")
	}
	if err != nil {
		t.Fatal(err)
	}
}

// A field that the table lacks would be neither checked nor compared between parties.
func TestEveryFieldHasOneRowInTheTable(t *testing.T) {
	var p Params
	rows := map[any]int{}
	for _, parameter := range Table {
		rows[reflect.ValueOf(parameter.Field(&p)).Pointer()]++
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(p)) {
		n := rows[reflect.ValueOf(&p).Elem().FieldByIndex(field.Index).Addr().Pointer()]
		if n != 1 && field.Name != "Spell" && !field.Anonymous {
			t.Errorf("%s has %d rows", field.Name, n)
		}
	}
}
