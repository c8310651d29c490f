package trainer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/fedcomm/fedcomm/internal/model"
)

// A checkpoint file is this line, the SHA-256 of the rest, and a checkpoint in gob.
const (
	checkpointMagic   = "fedcomm checkpoint "
	checkpointVersion = "1\n"
)

// A checkpoint holds every round so far, so it can be cut back to any round that another party stopped at.
type checkpoint struct {
	Flags     map[string]string
	Columns   string // a hash of the features and classes
	OwnRows   [2]int64
	AllRows   [2]int64
	Trees     []model.Tree
	Scales    []scales
	History   []Round
	Completed int
}

// checkpoints writes one party's checkpoint file. A nil one does nothing.
type checkpoints struct {
	path  string
	state checkpoint // Completed is what the file holds
	due   time.Time
}

// resume goes back to the last round that all parties hold. It writes nothing until all have accepted their files.
func (j *job) resume(ctx context.Context) error {
	if j.Checkpoint == "" {
		return nil
	}
	c := &checkpoints{path: filepath.Join(j.Checkpoint, fmt.Sprintf("rank-%d.checkpoint", j.comm.Rank()))}
	refuse := func(err error) error {
		return j.fail(fmt.Errorf("cannot resume from %s: %w; to start afresh, every party needs an empty --checkpoint folder", c.path, err))
	}
	j.valid.hashRows(j.model.Features)
	now := &c.state
	now.Flags, now.OwnRows = j.Flags(), [2]int64{j.train.digest(), j.valid.digest()}
	now.Columns = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v %q", j.model.Features, j.model.Classes)))
	saved, err := readCheckpoint(c.path)
	if err == nil && saved != nil {
		err = saved.ownChanges(now)
	}
	if err != nil {
		return refuse(err)
	}

	now.AllRows = now.OwnRows
	if err := j.sum(ctx, &j.traffic.Counts, func(p *packer) { p.counts(now.AllRows[:], 62) }); err != nil {
		return err
	}
	if saved != nil {
		if saved.AllRows != now.AllRows {
			return refuse(errors.New("the other parties, or their rows, have changed"))
		}
		now.Completed = saved.Completed
	}
	held, err := announce(ctx, &j.link, now.Completed)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(j.Checkpoint, 0o700); err != nil {
		return j.fail(fmt.Errorf("cannot make the --checkpoint folder: %w", err))
	}
	j.checkpoints = c

	round := max(slices.Min(held), 0)
	if furthest := slices.Max(held); round < furthest {
		j.note("going back from round %d to round %d, the last that %s holds", furthest, round, j.comm.Describe(slices.Index(held, slices.Min(held))))
	} else if round > 0 {
		j.note("resuming after round %d", round)
	}
	if round > 0 {
		j.model.Trees, j.scales = saved.Trees[:round*j.model.Outputs()], saved.Scales[:round+1]
		for _, r := range saved.History[:round-1] {
			j.remember(r)
		}
	}
	return nil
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

func (c *checkpoint) ownChanges(now *checkpoint) error {
	for _, flag := range slices.Sorted(maps.Keys(now.Flags)) {
		if c.Flags[flag] != now.Flags[flag] {
			return fmt.Errorf("--%s was %q and is now %q", flag, c.Flags[flag], now.Flags[flag])
		}
	}
	switch {
	case c.Columns != now.Columns:
		return errors.New("the data's columns, classes or categories have changed")
	case c.OwnRows[0] != now.OwnRows[0]:
		return errors.New("the rows in --data have changed")
	case c.OwnRows[1] != now.OwnRows[1]:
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
	damaged := errors.New("the file is damaged")
	data, ok := bytes.CutPrefix(data, []byte(checkpointMagic))
	if !ok || len(data) < len(checkpointVersion)+sha256.Size {
		return nil, damaged
	}
	if data, ok = bytes.CutPrefix(data, []byte(checkpointVersion)); !ok {
		return nil, errors.New("another version of fedcomm wrote it")
	}
	c := new(checkpoint)
	if body := data[sha256.Size:]; sha256.Sum256(body) != [sha256.Size]byte(data) || gob.NewDecoder(bytes.NewReader(body)).Decode(c) != nil {
		return nil, damaged
	}
	return c, nil
}

// save writes the rounds so far, unless the file holds as many. Unless forced, it keeps writing to a tenth of the time.
func (c *checkpoints) save(j *job, force bool) error {
	start := time.Now()
	if c == nil || j.rounds() <= c.state.Completed || !force && start.Before(c.due) {
		return nil
	}
	c.state.Trees, c.state.Scales, c.state.History, c.state.Completed = j.model.Trees, j.scales, j.history, j.rounds()
	var body bytes.Buffer
	err := gob.NewEncoder(&body).Encode(c.state)
	if err == nil {
		hash := sha256.Sum256(body.Bytes())
		err = renameio.WriteFile(c.path, slices.Concat([]byte(checkpointMagic+checkpointVersion), hash[:], body.Bytes()),
			0o600, renameio.WithTempDir(filepath.Dir(c.path)))
	}
	if err != nil {
		return j.fail(fmt.Errorf("cannot write the checkpoint: %w", err))
	}
	c.due = start.Add(10 * time.Since(start))
	return nil
}
