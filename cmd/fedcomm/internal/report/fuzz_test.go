// These targets run each kind of job among lying parties. They are here because the report is the last to use the sums.
package report_test

import (
	"context"
	"sync"
	"testing"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/liars"
)

func (m mode) work(ctx context.Context, comm *communicator.Comm) error {
	p := params.Defaults()
	p.Label, p.Rounds, p.MinLeafRows, p.MinChildWeight = m.columns[0], 2, 2, 0
	if m.change != nil {
		m.change(&p)
	}
	data, err := boost.NewData(table(1, m.columns...), p)
	if err == nil && m.valid {
		err = data.SetValid(table(2, m.columns...), p)
	}
	if err != nil {
		return err
	}
	r, err := m.run(ctx, aggregate.New(comm), data, p)
	if err != nil {
		return err
	}
	if r.Trained != nil {
		load(r.Trained.File)
	}
	return show(r)
}

func load(file []byte) *model.Model {
	m, err := model.Decode(file)
	if err != nil {
		panic("a finished model cannot be loaded: " + err.Error())
	}
	return m
}

// show draws a page, which is slow, only for a job that asks for one.
func show(r *job.Result) (err error) {
	switch {
	case r.Assessment != nil:
		_, err = report.Render(report.Run{Result: r, Parties: []string{"a"}})
	case r.Search != nil:
		_, _ = report.Candidates(r.Search).String(), report.Folds(r.Search).String()
	case r.Cohort != nil && r.Params.Private():
		_ = report.NoisyCohort(r.Cohort).String()
	case r.Cohort != nil:
		_ = report.Cohort(r.Cohort).String()
	}
	return err
}

var rehearsed sync.Map

func jobOf(t testing.TB, choice uint8) *liars.Job {
	i := int(choice) % len(modes)
	j, ok := rehearsed.Load(i)
	if !ok {
		j = liars.Rehearse(t, true, modes[i].work)
		rehearsed.Store(i, j)
	}
	return j.(*liars.Job)
}

// Whatever the other parties' sums are, a job ends with an error or a result.
func FuzzSums(f *testing.F) {
	for i := range modes {
		for _, results := range liars.Results(uint64(i), 2) {
			f.Add(uint8(i), results)
		}
	}
	f.Fuzz(func(t *testing.T, mode uint8, results []byte) {
		_ = jobOf(t, mode).Run(t, results, liars.Announcement{})
	})
}

// The same holds for their hellos, and for their classes, categories, rounds and hashes.
func FuzzAnnouncements(f *testing.F) {
	texts := []string{"null", "-1", "99999", `""`, "auto", "[]", `["a","A",""]`, `{"ward":["d"]}`, `{"flags":{"max-bins":"2"},"case_matters":true}`}
	for i := range modes {
		f.Add(uint8(i), uint8(i%3), uint8(1+i%7), uint8(3*i), texts[i%len(texts)], []byte{})
	}
	f.Fuzz(func(t *testing.T, mode, index, ranks, part uint8, text string, results []byte) {
		_ = jobOf(t, mode).Run(t, results, liars.Announcement{Index: index, Ranks: ranks, Part: part, Text: text})
	})
}
