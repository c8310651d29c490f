package agree

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// The parties agree on categories in three steps. They sum a sketch of the rows by name, from
// which each learns which of its own names are common. They announce only those. Then they sum
// the rows of each announced spelling, to choose the usual one and to drop what the sketch overstated.

// A sketch is a count-min sketch. It never understates the rows that have a name.
type sketch [4][1024]int64

func (s *sketch) cells(name string) (cells [len(sketch{})]*int64) {
	hash := sha256.Sum256([]byte(frame.Key(name)))
	for i := range s {
		cells[i] = &s[i][int(binary.LittleEndian.Uint16(hash[2*i:]))%len(s[i])]
	}
	return cells
}

func sketchOf(rows map[string]int64) *sketch {
	s := new(sketch)
	for name, n := range rows {
		for _, cell := range s.cells(name) {
			*cell += n
		}
	}
	return s
}

func (s *sketch) rows(name string) int64 {
	least := int64(frame.MaxRows)
	for _, cell := range s.cells(name) {
		least = min(least, *cell)
	}
	return least
}

// names never overstates the number of different names.
func (s *sketch) names() (most int) {
	for i := range s {
		filled := 0
		for _, n := range s[i] {
			filled += exactmath.Bit(n > 0)
		}
		most = max(most, filled)
	}
	return most
}

// rowsByName counts the rows of each word that has any.
func rowsByName(c *frame.Column) map[string]int64 {
	counts := make([]int64, len(c.Words))
	for _, chunk := range c.Chunks {
		for _, v := range chunk {
			if v == v {
				counts[int(v)]++
			}
		}
	}
	rows := map[string]int64{}
	for i, n := range counts {
		if n > 0 {
			rows[c.Words[i]] = n
		}
	}
	return rows
}

// identifies reports whether most of a party's rows have a name that hardly another row has anywhere,
// or whether it has many names and shares none, as with patients who each have many rows.
func (s *sketch) identifies(own map[string]int64) bool {
	const fewRows, leastEvidence, leastOthers = 2, 20, 50
	var rare, shared, all, others int64
	for name, n := range own {
		all += n
		rows := s.rows(name)
		if rows <= fewRows {
			rare += n
		}
		if rows > n {
			shared += n
		}
	}
	for _, n := range s[0] {
		others += n
	}
	others -= all
	// A few names may seem shared, by a collision.
	return rare >= leastEvidence && 2*rare > all || len(own) >= leastEvidence && others >= leastOthers && 30*shared < all
}

func identifierError(f *frame.Frame, column string, p params.Params) error {
	return &frame.Error{Source: f.Source, Column: column, Problem: p.Text("looks like an identifier, since its categories have " +
		"one or two rows each, or are many and all this party's own; leave it out with {ignore}, or to show every name to the other parties, give {min-category-rows} 1")}
}

// CheckIdentifier refuses a categorical column as training would, if no other party had rows.
func CheckIdentifier(f *frame.Frame, c *frame.Column, p params.Params) error {
	if c.Kind != frame.Text || p.MinCategoryRows == 1 {
		return nil
	}
	own := rowsByName(c)
	if sketchOf(own).identifies(own) {
		return identifierError(f, c.Name, p)
	}
	return nil
}

// A categorical is one feature on its way through the agreement.
type categorical struct {
	*model.Feature
	own       map[string]int64 // this party's rows
	spellings []string         // that any party has announced
	rows      []int64          // of each of those, over all parties
}

// agreeCategories sets each categorical feature's categories.
func (party *Party) agreeCategories(ctx context.Context) error {
	var features []*categorical
	for i := range party.agreed.Model.Features {
		f := &party.agreed.Model.Features[i]
		if f.Categorical {
			features = append(features, &categorical{Feature: f, own: rowsByName(party.Train.Column(f.Name))})
		}
	}
	if features == nil {
		return nil
	}
	mine, err := party.commonNames(ctx, features)
	if err != nil {
		return err
	}
	all, err := aggregate.Announce(ctx, party.Aggregator, mine)
	if err != nil {
		return err
	}
	for _, f := range features {
		for _, theirs := range all {
			f.spellings = append(f.spellings, theirs[f.Name]...)
		}
		f.spellings = sortNames(f.spellings)
		for _, name := range f.spellings {
			f.rows = append(f.rows, f.own[name])
		}
	}
	err = party.Aggregator.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		for _, f := range features {
			p.Counts(f.rows, exactmath.BitsFor(party.agreed.TrainRows))
		}
	})
	if err != nil {
		return err
	}
	for _, f := range features {
		if err := party.setCategories(f); err != nil {
			return err
		}
	}
	return nil
}

// commonNames returns, by feature, those of this party's names that may leave it.
func (party *Party) commonNames(ctx context.Context, features []*categorical) (map[string][]string, error) {
	p, names := party.agreed.Params, map[string][]string{}
	const batchSize = 256 // sketches at a time
	for batch := range slices.Chunk(features, batchSize) {
		var sketches []*sketch
		for _, f := range batch {
			sketches = append(sketches, sketchOf(f.own))
		}
		err := party.Aggregator.Sum(ctx, aggregate.Counts, func(packer *aggregate.Packer) {
			for _, s := range sketches {
				for i := range s {
					packer.Counts(s[i][:], exactmath.BitsFor(party.agreed.TrainRows))
				}
			}
		})
		if err != nil {
			return nil, err
		}
		for i, f := range batch {
			s := sketches[i]
			if s.names() > model.MaxNames {
				return nil, tooManyCategories(f.Name, p)
			}
			if p.MinCategoryRows > 1 && s.identifies(f.own) {
				return nil, party.Aggregator.Fail(identifierError(party.Train, f.Name, p))
			}
			rare := func(name string) bool { return s.rows(name) < int64(p.MinCategoryRows) }
			names[f.Name] = slices.DeleteFunc(slices.Sorted(maps.Keys(f.own)), rare)
		}
	}
	return names, nil
}

func tooManyCategories(column string, p params.Params) error {
	return p.Errorf("column %q has more than the %d categories allowed over all parties; "+
		"if it is an identifier, leave it out with {ignore}, and otherwise merge the rare ones", column, model.MaxNames)
}

// setCategories keeps the usual spelling of each category that has enough rows, and all that the initial model has.
func (party *Party) setCategories(f *categorical) error {
	p := party.agreed.Params
	key := frame.Key
	if party.earlier != nil && party.earlier.CaseMatters {
		key = frame.Tidy
	}
	usual, rows := map[string]int{}, map[string]int64{}
	for i, name := range f.spellings {
		k := key(name)
		best, seen := usual[k]
		if !seen || f.rows[i] >= f.rows[best] {
			usual[k] = i
		}
		rows[k] += f.rows[i]
	}
	known := f.Categories
	f.Categories = append([]string{}, known...)
	for k, i := range usual {
		if rows[k] >= int64(p.MinCategoryRows) && frame.Find(known, f.spellings[i]) < 0 {
			f.Categories = append(f.Categories, f.spellings[i])
		}
	}
	f.Categories = sortNames(f.Categories)
	if len(f.Categories) > model.MaxNames {
		return tooManyCategories(f.Name, p)
	}
	if alike := lookAlikes(f.Categories); alike != nil {
		party.Warn(fmt.Sprintf("in column %q, %s count as different categories", f.Name, frame.QuoteNames(alike)))
	}
	var dropped int64
	for name, n := range f.own {
		if rows[key(name)] < int64(p.MinCategoryRows) && frame.Find(known, name) < 0 {
			dropped += n
		}
	}
	if dropped > 0 {
		party.Note(fmt.Sprintf(p.Text("in column %q, %d of this party's rows count as missing, since their category has under %d rows in all ({min-category-rows})"),
			f.Name, dropped, p.MinCategoryRows))
	}
	return nil
}
