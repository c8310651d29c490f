package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// A checkpoint file has four lines: the magic with the format's number, the SHA-256 of the other two in hex,
// a checkpoint in JSON, and its model as in a model file.
//
// Every later release must open this format. A new field may be added if its absence means what was done before.
const (
	magic   = "fedcomm checkpoint "
	version = "1"
)

var errDamaged = errors.New("the file is damaged")

// A checkpoint holds every round so far, so it can be cut back to any round that another party stopped at.
type checkpoint struct {
	Flags   map[string]string  `json:"flags"`
	OwnRows digests            `json:"own_rows"`
	AllRows digests            `json:"all_rows"`
	Scales  []exactmath.Scales `json:"scales"`       // one more than there are rounds
	Losses  []float64          `json:"valid_losses"` // that of the last round may be unknown yet
	// TrainLosses are for a report's curve, and may be fewer.
	TrainLosses []float64 `json:"train_losses,omitempty"`
	// Provisional is for a pipeline. The booster checks it against the trees.
	Provisional [][]float32 `json:"provisional_values,omitempty"`
	model       *model.Model
}

// digests stand for the rows of the training and the validation set.
type digests struct {
	Data  int64 `json:"data"`
	Valid int64 `json:"valid"`
}

func (c *checkpoint) rounds() int { return len(c.model.Trees) / c.model.Outputs() }

func (c *checkpoint) encode() ([]byte, error) {
	state, stateErr := json.Marshal(c)
	trees, treesErr := c.model.Encode()
	return seal(slices.Concat(state, []byte("\n"), trees)), errors.Join(stateErr, treesErr)
}

func seal(body []byte) []byte {
	return fmt.Appendf(nil, "%s%s\n%x\n%s", magic, version, sha256.Sum256(body), body)
}

// decode is the inverse of encode. What it accepts is safe to resume from, if the features are the job's.
func decode(data []byte) (*checkpoint, error) {
	lines := bytes.SplitN(data, []byte("\n"), 3)
	format, ok := bytes.CutPrefix(lines[0], []byte(magic))
	switch {
	case !ok || len(lines) < 3:
		return nil, errDamaged
	case string(format) != version:
		return nil, fmt.Errorf("it has format %.20q and this fedcomm reads format %s, so upgrade fedcomm", format, version)
	case string(lines[1]) != fmt.Sprintf("%x", sha256.Sum256(lines[2])):
		return nil, errDamaged
	}
	state, trees, _ := bytes.Cut(lines[2], []byte("\n"))
	c := new(checkpoint)
	var err error
	c.model, err = model.Decode(trees)
	if err != nil || json.Unmarshal(state, c) != nil {
		return nil, errDamaged
	}
	wild := func(s exactmath.Scales) bool { return !s.G.Plausible() || !s.H.Plausible() }
	if len(c.Scales) != c.rounds()+1 || len(c.Losses) < c.rounds()-1 || slices.ContainsFunc(c.Scales, wild) {
		return nil, errDamaged
	}
	return c, nil
}
