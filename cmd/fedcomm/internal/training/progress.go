package training

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/fedcomm/fedcomm/internal/boost"
)

// progress draws a bar on a terminal. Elsewhere it prints a line for each tenth of the rounds, and more if they are slow.
type progress struct {
	log      io.Writer
	rounds   int
	terminal bool
	bar      *progressbar.ProgressBar
	printed  time.Time
}

const lineEvery = 5 * time.Second

func newProgress(log io.Writer, rounds int) *progress {
	file, ok := log.(*os.File)
	return &progress{log: log, rounds: rounds, terminal: ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (p *progress) update(r boost.Report) {
	if !p.terminal {
		if r.Rounds%max(p.rounds/10, 1) == 0 || r.Rounds == p.rounds || time.Since(p.printed) >= lineEvery {
			line := "train " + metricsLine(r.Train)
			if r.Valid.Rows > 0 {
				line += "; valid " + metricsLine(r.Valid)
			}
			say(p.log, "round %d/%d: %s\n", r.Rounds, p.rounds, line)
			p.printed = time.Now()
		}
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions(p.rounds, progressbar.OptionSetWriter(p.log), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionShowDescriptionAtLineEnd())
	}
	description := "train " + lossLine(r.Train)
	if r.Valid.Rows > 0 {
		description = "valid " + lossLine(r.Valid)
	}
	p.bar.Describe(description)
	_ = p.bar.Set(r.Rounds) // only the terminal can fail
}

func (p *progress) close() {
	if p.bar != nil {
		_ = p.bar.Exit()
		say(p.log, "\n")
		p.bar = nil
	}
}
