package training

import (
	"io"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/job"
)

// A listener prints what a job says while it runs, and keeps its warnings.
type listener struct {
	log      io.Writer
	progress *progress
	warnings []string
	tenths   int64 // of a search, as last printed
	printed  time.Time
}

func (l *listener) options(t Training) job.Options {
	o := job.Options{Threads: t.Threads, Consume: true, Report: t.Report != "", AllowReport: t.AllowReport, SamePath: t.samePath, Warn: l.warn}
	if !t.Quiet {
		o.Note = func(note string) { say(l.log, "%s\n", note) }
		o.Round, o.Search = l.round, l.search
	}
	return o
}

func (l *listener) warn(warning string) {
	l.progress.close()
	say(l.log, "warning: %s\n", warning)
	l.warnings = append(l.warnings, warning)
}

func (l *listener) round(report boost.Report, most int) {
	l.progress.rounds = most
	l.progress.update(report)
}

func (l *listener) search(done, most int64) {
	tenths := 10 * done / most
	if tenths > l.tenths || done < most && time.Since(l.printed) >= lineEvery {
		say(l.log, "cross-validation: %d%% of %d rounds\n", 100*done/most, most)
		l.tenths, l.printed = tenths, time.Now()
	}
}
