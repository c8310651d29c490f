package boosting

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

var update = flag.Bool("update", false, "rewrite python/fedcomm/boost/_parameters.py")

const header = `"""Written by ` + "`make generate`" + ` from the trainer's table of parameters. Do not edit it."""

import dataclasses
from typing import Any


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The flags of fedcomm train. None leaves the choice to the trainer."""

`

func TestPythonHasEveryParameter(t *testing.T) {
	const path = "../../../python/fedcomm/boost/_parameters.py"
	p, want := params.Defaults(), header
	p.Spell = spell
	for _, parameter := range params.Table {
		kind, value := "", p.Values()[parameter.Name]
		switch field := parameter.Field(&p).(type) {
		case *string, *[]string, **study.Schema, **model.Model:
			kind, value = "Any", "None"
		case *int, *int64:
			kind = "int"
		case *float64:
			kind = "float"
		case *bool:
			kind, value = "bool", map[bool]string{true: "True", false: "False"}[*field]
		default:
			t.Fatalf("%s has a type that cannot come from Python", parameter.Name)
		}
		if parameter.Auto != "" {
			kind, value = kind+" | None", "None"
		}
		want += fmt.Sprintf("    %s: %s = %s\n", spell(parameter.Name), kind, value)
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("%s differs from the table (%v); run `make generate`", path, err)
	}
}
