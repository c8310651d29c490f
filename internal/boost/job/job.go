// Package job runs each of the things that parties do together, from rows in memory to
// a result. The command and the Python package both call it, so their parties can share a job.
package job

import (
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Options are what each party chooses for itself. Any of the functions may be nil.
type Options struct {
	Threads int
	// Consume lets a job free the rows' values once it has no more use for them.
	Consume bool
	// Report asks for [Result.Cohort] and [Result.Assessment]. Each other party must ask too, or set AllowReport.
	Report, AllowReport bool
	// Classifies refuses labels that are taken for a quantity.
	Classifies bool
	// SamePath is [boost.Options.SamePath].
	SamePath bool
	// Checkpoint is only for [Train], and may be nil.
	Checkpoint Checkpoint
	// Groups is only for [CrossValidate]. See [crossval.HashGroups].
	Groups []uint64

	// Note gets progress, and Warn what may be wrong with this party's rows, each text once.
	Note, Warn func(string)
	// Round gets the metrics after each round of the final model, with the most rounds that it can have.
	Round func(report boost.Report, most int)
	// Search gets the rounds that cross-validation has trained, of the most that it can take.
	Search func(done, most int64)
}

// complete fills in the functions.
func (o Options) complete() Options {
	o.Note, o.Warn = once(o.Note), once(o.Warn)
	if o.Round == nil {
		o.Round = func(boost.Report, int) {}
	}
	if o.Search == nil {
		o.Search = func(int64, int64) {}
	}
	return o
}

// task adds this party's own wishes to a task that all share.
func (o Options) task(t agree.Task) agree.Task {
	t.Report, t.AllowsReport, t.Classifies = o.Report, o.AllowReport, o.Classifies
	return t
}

// once drops repeats, since cross-validation meets the same rows many times.
func once(say func(string)) func(string) {
	var mu sync.Mutex
	said := map[string]bool{}
	return func(text string) {
		mu.Lock()
		defer mu.Unlock()
		if say != nil && !said[text] {
			said[text] = true
			say(text)
		}
	}
}

// Result holds what a job has made. After a failure, only Params is of use.
type Result struct {
	Params     params.Params // with the defaults filled in, if it got that far
	Model      *model.Model  // what the parties agreed on, with no trees; nil for a description
	Trained    *Trained
	Search     *crossval.Result
	Cohort     *cohort.Table
	Assessment *assess.Assessment // on held-out rows, if there are any
}

// Trained is a finished model, with what it took.
type Trained struct {
	boost.Result
	Curve     []boost.Report // after each round; see [boost.Booster.Curve] for those from a checkpoint
	Resumed   int            // rounds taken from a checkpoint
	RoundsRun int            // rounds grown in this run
	Setup     time.Duration  // agreeing and binning, which includes waiting for the others to read their files
	Boosting  time.Duration
	Waited    time.Duration // of Boosting, for the link or for slower parties
}
