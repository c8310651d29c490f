// Package report lays out what a job found: as tables, and as one HTML page that needs no other file.
package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/private"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// Start is how every page begins.
const Start = `<!doctype html><meta name="generator" content="fedcomm`

// A Run is what a page says of one.
type Run struct {
	*job.Result
	Command  string
	Version  string
	Started  time.Time
	Parties  []string
	Rank     int
	Masked   bool
	BySite   bool        // each party's rows were held out in turn
	Flags    [][2]string // by name; without those that are not set
	Warnings []string
	Sent     []Sent
	Privacy  *Privacy // nil if the sums were exact
}

// Privacy is what a page says of a private run.
type Privacy struct {
	Statement  string
	Total      string // in this party's ledger
	Rows       int64  // trained on, with noise
	Validation *private.Validation
}

// Sent is one kind of data that left the party.
type Sent struct {
	Kind, Content, Size string
	Summed              bool
	Calls               int
}

//go:embed page.html
var pageTemplate string

// A page is a run, with its tables and figures.
type page struct {
	Run
	Title, Party string
	Task         string
	CohortTable  *Table
	Candidates   *Table
	Folds        *Table
	Metrics      *Table
	HeldOut      string // the rows that Metrics is about
	Curves       []figure
	Figures      []figure
	Importance   []figure
}

// Render returns the page.
func Render(run Run) ([]byte, error) {
	titles := map[string]string{"train": "Training report", "cv": "Cross-validation report", "describe": "Cohort report"}
	p := page{Run: run, Title: titles[run.Command], Party: run.Parties[run.Rank], Task: task(run.Result), HeldOut: heldOut(run.Result)}
	if run.Cohort != nil && run.Privacy != nil {
		p.CohortTable = NoisyCohort(run.Cohort)
	} else if run.Cohort != nil {
		p.CohortTable = Cohort(run.Cohort)
	}
	if run.Search != nil {
		p.Candidates, p.Folds = Candidates(run.Search), Folds(run.Search)
	}
	if run.Assessment != nil {
		p.Metrics = Metrics(run.Assessment)
	}
	if err := p.draw(); err != nil {
		return nil, fmt.Errorf("cannot draw a figure: %w", err)
	}
	functions := template.FuncMap{"text": terminal.Printable, "join": strings.Join}
	parsed, err := template.New("page").Funcs(functions).Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, p)
	return out.Bytes(), err
}

func task(r *job.Result) string {
	m := r.Model
	if m == nil {
		return ""
	}
	text := fmt.Sprintf("A %s model of %q, from %d features", m.Objective, m.Label, len(m.Features))
	if m.Outputs() == 1 && m.Classes != nil {
		text += fmt.Sprintf("; it gives the probability of %q", m.Classes[1])
	}
	return text + "."
}

func heldOutInFolds(r *job.Result) string {
	text := "Each row is scored by the model of the other folds, and all rows are then measured together, so the figures can differ from the means over the folds below."
	chose := len(r.Search.Candidates) > 1 || r.Search.Best.Flags != nil
	if chose {
		text += " The same rows chose the flags or the number of rounds, so new rows may do a little worse."
	}
	if r.Params.InitModel != nil {
		text += " Any row that the initial model was trained on looks better here than a new row would."
	}
	return text
}

func heldOut(r *job.Result) string {
	switch {
	case r.Search != nil:
		return heldOutInFolds(r)
	case r.Trained == nil:
		return ""
	case r.Trained.Final.Valid.Rows == 0:
		return "No party gave validation rows, so these figures are for the rows that the model was trained on. New rows will do worse; use --valid or cv to learn by how much."
	case r.Params.EarlyStopping > 0:
		return "These figures are for the validation rows. The same rows chose the number of rounds, so new rows may do a little worse."
	}
	return "These figures are for the validation rows, which the model was not trained on."
}
