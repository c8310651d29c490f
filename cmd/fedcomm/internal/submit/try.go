package submit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// checkPaths refuses the files that the command could read by itself, but not through submit.
func (c Command) checkPaths() error {
	for _, flag := range []string{"data", "valid"} {
		if strings.Contains(c.flag(flag), "{rank}") {
			return fmt.Errorf("--%s holds {rank}, but only this party reads it; give its own file", flag)
		}
		info, err := os.Stat(c.flag(flag))
		if err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("--%s is not a plain file, and submit reads it more than once; save the rows in one", flag)
		}
	}
	return nil
}

// try finds the mistakes that would otherwise show only once the job has started, and has cost each site one of its runs.
func (c Command) try(ctx context.Context, s *submission) (training.Files, error) {
	t, err := c.Parse(s.command[2:])
	if err != nil {
		return training.Files{}, err
	}
	own, err := t.Try(ctx, slices.Index(s.job.Parties, s.job.Submitter), len(s.job.Parties))
	debug.FreeOSMemory() // the command's own process reads the rows again
	if err != nil {
		return own, err
	}
	var problems []error
	for _, site := range s.sites {
		problems = append(problems, c.compareColumns(s, site, own.Columns))
	}
	return own, errors.Join(problems...)
}

// compareColumns refuses a job in which this party and a site would not read the same columns.
func (c Command) compareColumns(s *submission, site *site, own []string) error {
	offer := site.offer.Datasets[s.job.Dataset]
	extra := without(own, offer.Columns)
	if len(extra) > 0 {
		return fmt.Errorf("%s does not offer %s; use --ignore, or --rename if it has another name there", site.name, frame.QuoteNames(extra))
	}
	lacking := without(offer.Columns, slices.Concat(own, c.Given["ignore"], c.Given["group"]))
	if len(lacking) > 0 && offer.Schema == nil { // a schema chooses among the columns
		return fmt.Errorf("%s offers %s, which this party lacks; use --ignore, or --rename if it has another name here", site.name, frame.QuoteNames(lacking))
	}
	return nil
}

func without(columns, others []string) []string {
	keys := map[string]bool{}
	for _, name := range others {
		keys[frame.Key(name)] = true
	}
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return keys[frame.Key(name)] })
}
