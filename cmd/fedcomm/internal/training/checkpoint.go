package training

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/renameio/v2"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/checkpoint"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// checkpointFile keeps one party's checkpoint.
type checkpointFile struct {
	folder, name string
	agg          *aggregate.Aggregator
	job          *checkpoint.Job
	due          time.Time
}

func newCheckpointFile(folder string, rank int, agg *aggregate.Aggregator) *checkpointFile {
	return &checkpointFile{folder: folder, name: fmt.Sprintf("rank-%d.checkpoint", rank), agg: agg}
}

func (c *checkpointFile) String() string { return filepath.Join(c.folder, c.name) }

func (c *checkpointFile) Load() ([]byte, error) {
	content, err := readFile(c.String(), model.MaxBytes, modelCopies)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// checkpointedModel returns the model of any rank's checkpoint in a folder, or nil. Resuming reports what is wrong with one.
func checkpointedModel(folder string) *model.Model {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".checkpoint" {
			return checkpoint.Model(&checkpointFile{folder: folder, name: entry.Name()})
		}
	}
	return nil
}

// try makes the folder, and fails if it cannot be written.
func (c *checkpointFile) try() error {
	err := os.MkdirAll(c.folder, 0o700)
	if err == nil {
		err = tryWriting(c.String())
	}
	if err != nil {
		return fmt.Errorf("cannot write in the --checkpoint folder %s: %w; choose another", c.folder, err)
	}
	return nil
}

func (c *checkpointFile) Open(p params.Params) (_ *agree.Earlier, err error) {
	c.job, err = checkpoint.Open(c.agg, p, c)
	if err != nil {
		return nil, err
	}
	return c.job.Earlier(), nil
}

// Resume touches no file until all parties have accepted theirs.
func (c *checkpointFile) Resume(ctx context.Context, rows *boost.Rows, note func(string)) (boost.State, error) {
	if err := c.job.Resume(ctx, c.agg, rows, note); err != nil {
		return boost.State{}, err
	}
	c.removeLeftovers()
	return c.job.From, nil
}

// removeLeftovers deletes the temporary files of writes that a kill cut short.
func (c *checkpointFile) removeLeftovers() {
	leftover := regexp.MustCompile(`^\.` + regexp.QuoteMeta(c.name) + `\d+$`) // as renameio names them
	entries, _ := os.ReadDir(c.folder)                                        // if it fails, so does the first write
	for _, entry := range entries {
		if leftover.MatchString(entry.Name()) {
			_ = os.Remove(filepath.Join(c.folder, entry.Name()))
		}
	}
}

// Save writes the rounds so far, unless the file holds as many. It keeps writing to a tenth of the time.
func (c *checkpointFile) Save(state boost.State, last bool) error {
	rounds, started := len(state.Scales)-1, time.Now()
	if rounds <= c.job.Held || !last && started.Before(c.due) {
		return nil
	}
	c.job.Held = rounds
	content, err := c.job.Encode(state)
	if err == nil {
		err = renameio.WriteFile(c.String(), content, 0o600, renameio.WithTempDir(c.folder))
	}
	if err != nil {
		return c.agg.Fail(fmt.Errorf("cannot write the checkpoint: %w; once the folder can be written, run again to resume", err))
	}
	c.due = started.Add(10 * time.Since(started))
	return nil
}
