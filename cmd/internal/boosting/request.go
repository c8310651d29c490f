// Package boosting is the Go half of Python's fedcomm.boost. It takes parameters and columns,
// reads them as the command would read flags and a file, and runs a job on them.
package boosting

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/internal/schemafile"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// A Request says what to do.
type Request struct {
	Command    string // train, cv, describe, predict or evaluate
	Classifies bool
	// AllowReport sends the sums for the report of a party that uses the command.
	AllowReport bool
	// Params holds those that were given, by the flag's name. Only a list has other than one text.
	Params  map[string][]string
	Threads int // 0 is one for each core

	Plan  crossval.Plan // for cv
	Refit bool          // for cv
	By    string        // for describe

	Ledger string   // for a private run; "" is the default one
	Budget *float64 // may be nil
	// StateHome is XDG_STATE_HOME. Go sees the environment only as it was when the library was loaded.
	StateHome string
}

var spellings = map[string]string{
	"lambda": "reg_lambda", "data": "X", "valid": "eval_set", "group": "groups", "ignore": "X.drop", "model": "refit",
}

// spell gives a parameter's or an input's name in Python.
func spell(name string) string {
	return cmp.Or(spellings[name], strings.ReplaceAll(name, "-", "_"))
}

func (r Request) applies() bool { return r.Command == "predict" || r.Command == "evaluate" }

func (r Request) threads() int { return cmp.Or(r.Threads, runtime.GOMAXPROCS(0)) }

// parameters takes the model to apply or to continue, which may be nil.
func (r Request) parameters(m *model.Model) (params.Params, error) {
	p := params.Defaults()
	p.Spell = spell
	const mostThreads = 1024
	if r.Threads < 0 || r.Threads > mostThreads {
		return p, fmt.Errorf("threads must be from 1 to %d, or None for one on each core", mostThreads)
	}
	if !r.private() && (r.Ledger != "" || r.Budget != nil) {
		return p, errors.New("ledger and budget need epsilon, without which a run shares exact sums that no budget can cover")
	}
	for name, texts := range r.Params {
		if err := set(&p, name, texts); err != nil {
			return p, err
		}
	}
	switch {
	case r.applies():
		p.Objective, p.Schema = m.Objective, m.Schema
		return p, nil
	case r.Command == "describe" && r.private():
		return p, r.validatePrivate(p)
	case r.Command == "describe":
		return p, nil
	}
	p.InitModel = m
	p = p.Inherit()
	switch {
	case r.Classifies && p.Objective.Quantity():
		return p, fmt.Errorf("a Classifier cannot have the objective %s; use a Regressor", p.Objective)
	case !r.Classifies && (p.Objective == model.Binary || p.Objective == model.Multiclass):
		return p, fmt.Errorf("a Regressor cannot have the objective %s; use a Classifier", p.Objective)
	case !r.Classifies:
		p.Objective = cmp.Or(p.Objective, model.Regression)
	}
	if r.private() {
		return p, r.validatePrivate(p)
	}
	if r.Command == "cv" {
		return p, r.Plan.Validate(p)
	}
	return p, p.Validate()
}

func set(p *params.Params, name string, texts []string) (err error) {
	parameter, known := params.Find(name)
	if !known {
		return fmt.Errorf("there is no parameter %s", spell(name))
	}
	if list, ok := parameter.Field(p).(*[]string); ok {
		*list = texts
		return nil
	}
	if len(texts) != 1 {
		return fmt.Errorf("%s takes one value, not a list", spell(name))
	}
	switch field := parameter.Field(p).(type) {
	case *string:
		*field = texts[0]
	case *bool:
		*field = texts[0] == "1"
		if !*field && texts[0] != "0" {
			err = fmt.Errorf("%s must be True or False", spell(name))
		}
	case **study.Schema:
		*field, err = loadSchema(texts[0])
	default:
		err = p.SetNumber(parameter, texts[0])
	}
	return err
}

func loadSchema(path string) (*study.Schema, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read schema: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, schemafile.MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read schema: %w", err)
	}
	return schemafile.Parse(content, path, "schema")
}
