package boost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// checkpoints writes one party's checkpoint file. A nil one does nothing.
type checkpoints struct {
	path  string
	state checkpoint
	held  int // the rounds in the file
	due   time.Time
}

// resume goes back to the last round that all parties hold. It writes nothing until all have accepted their files.
func (j *job) resume(ctx context.Context) error {
	if j.Checkpoint == "" {
		return nil
	}
	c := &checkpoints{path: filepath.Join(j.Checkpoint, fmt.Sprintf("rank-%d.checkpoint", j.comm.Rank()))}
	refuse := func(err error) error {
		const format = "cannot resume from %s: %w; to start afresh, every party needs an empty --checkpoint folder"
		public := err
		if changed, ok := errors.AsType[changedFlag](err); ok { // its values may name a class, and the hub reads an abort
			public = fmt.Errorf("--%s has changed", changed.flag)
		}
		Abort(j.comm, fmt.Errorf(format, c.path, public))
		return fmt.Errorf(format, c.path, err)
	}
	j.valid.hashRows(j.model.Features)
	now := &c.state
	now.Flags, now.OwnRows, now.model = j.Flags(), digests{j.train.digest(), j.valid.digest()}, j.model
	saved, err := readCheckpoint(c.path)
	if err == nil && saved != nil {
		if err = saved.ownChanges(now); err == nil && saved.rounds() > j.Rounds {
			err = errDamaged
		}
	}
	if err != nil {
		return refuse(err)
	}

	now.AllRows = now.OwnRows
	err = j.sum(ctx, &j.traffic.Counts, func(p *packer) {
		p.unsigned(&now.AllRows.Data, 62)
		p.unsigned(&now.AllRows.Valid, 62)
	})
	if err != nil {
		return err
	}
	if saved != nil {
		if saved.AllRows != now.AllRows {
			return refuse(errors.New("the other parties, or their rows, have changed"))
		}
		c.held = saved.rounds()
	}
	held, err := announce(ctx, &j.link, c.held)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(j.Checkpoint, 0o700); err != nil {
		return j.fail(fmt.Errorf("cannot make the --checkpoint folder: %w", err))
	}
	c.removeLeftovers()
	j.checkpoints = c

	round := max(slices.Min(held), 0)
	if furthest := slices.Max(held); round < furthest {
		j.note("going back from round %d to round %d, the last that %s holds", furthest, round, j.comm.Describe(slices.Index(held, slices.Min(held))))
	} else if round > 0 {
		j.note("resuming after round %d", round)
	}
	if round > 0 {
		j.model.Trees, j.scales = saved.model.Trees[:round*j.model.Outputs()], saved.Scales[:round+1]
		for _, loss := range saved.Losses[:round-1] {
			j.remember(loss)
		}
	}
	return nil
}

// removeLeftovers deletes the temporary files of writes that a kill cut short.
func (c *checkpoints) removeLeftovers() {
	folder, name := filepath.Split(c.path)
	leftover := regexp.MustCompile(`^\.` + regexp.QuoteMeta(name) + `\d+$`) // as renameio names them
	entries, _ := os.ReadDir(cmp.Or(folder, "."))                           // if it fails, so does the first write
	for _, entry := range entries {
		if leftover.MatchString(entry.Name()) {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}

// digest changes with any row, but not with their order. It can be summed over parties.
func (d *dataset) digest() (sum int64) {
	for _, b := range d.blocks {
		for _, h := range b.hashes {
			sum += int64(h >> 32)
		}
	}
	return sum
}

type changedFlag struct{ flag, was, now string }

func (c changedFlag) Error() string {
	return fmt.Sprintf("--%s was %.80q and is now %q", c.flag, c.was, c.now)
}

// ownChanges says how the job that wrote c differs from the one at hand, as far as one party can tell.
func (c *checkpoint) ownChanges(now *checkpoint) error {
	was := Defaults().Flags() // for the flags that are newer than the file
	maps.Copy(was, c.Flags)
	for _, flag := range slices.Sorted(maps.Keys(was)) {
		if value, known := now.Flags[flag]; !known {
			return fmt.Errorf("it has the flag %.40q, which this fedcomm lacks, so upgrade fedcomm", flag)
		} else if value != was[flag] {
			return changedFlag{flag, was[flag], value}
		}
	}
	sameFeature := func(a, b model.Feature) bool {
		return a.Name == b.Name && a.Categorical == b.Categorical && slices.Equal(a.Categories, b.Categories)
	}
	switch a, b := c.model, now.model; {
	case !slices.EqualFunc(a.Features, b.Features, sameFeature):
		return errors.New("the features, their order at rank 0, or their categories have changed")
	case a.Objective != b.Objective || !slices.Equal(a.Classes, b.Classes):
		return errors.New("the classes have changed")
	case c.OwnRows.Data != now.OwnRows.Data:
		return errors.New("the rows in --data have changed")
	case c.OwnRows.Valid != now.OwnRows.Valid:
		return errors.New("the rows in --valid have changed")
	}
	return nil
}

// readCheckpoint returns nil if there is no file.
func readCheckpoint(path string) (*checkpoint, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return decodeCheckpoint(data)
}

// save writes the rounds so far, unless the file holds as many. Unless forced, it keeps writing to a tenth of the time.
func (c *checkpoints) save(j *job, force bool) error {
	start := time.Now()
	if c == nil || j.rounds() <= c.held || !force && start.Before(c.due) {
		return nil
	}
	c.state.Scales, c.state.Losses, c.held = j.scales, j.losses, j.rounds()
	content, err := c.state.encode()
	if err == nil {
		err = renameio.WriteFile(c.path, content, 0o600, renameio.WithTempDir(filepath.Dir(c.path)))
	}
	if err != nil {
		return j.fail(fmt.Errorf("cannot write the checkpoint: %w; once the folder can be written, run again to resume", err))
	}
	c.due = start.Add(10 * time.Since(start))
	return nil
}
