package crossval

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// folds say in which fold each of this party's rows is held out.
type folds struct {
	names []string
	of    []int32
}

// split returns the rows to train on and those that are held out.
func (f *folds) split(fold int) (train, valid []int32) {
	for row, each := range f.of {
		if int(each) == fold {
			valid = append(valid, int32(row))
		} else {
			train = append(train, int32(row))
		}
	}
	return train, valid
}

const leastSiteRows = 10

// foldsBySite makes a fold of each party that has rows.
func foldsBySite(ctx context.Context, agg *aggregate.Aggregator, rows *boost.Rows) (*folds, error) {
	own, holds := rows.Train.Frame.Rows, make([]int64, agg.Parties())
	if own > 0 && own < leastSiteRows {
		return nil, agg.Fail(rows.Params.Errorf("{leave-site-out} would show the scores of a party with under %d rows; use {folds}, or leave that party out", leastSiteRows))
	}
	holds[agg.Rank()] = int64(exactmath.Bit(own > 0))
	if err := agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) { p.Counts(holds, 1) }); err != nil {
		return nil, err
	}
	f := new(folds)
	for rank, held := range holds {
		if rank == agg.Rank() {
			f.of = slices.Repeat([]int32{int32(len(f.names))}, own)
		}
		if held > 0 {
			f.names = append(f.names, agg.Describe(rank))
		}
	}
	if len(f.names) < 2 || len(f.names) > maxFolds {
		return nil, rows.Params.Errorf("{leave-site-out} needs 2 to %d parties that have rows, and there are %d; use {folds}", maxFolds, len(f.names))
	}
	return f, nil
}

// HashGroups returns a key for each row, from the text of its group. Spellings of one name or number are one group.
func HashGroups(f *frame.Frame, column string, groups []string) ([]uint64, error) {
	keys := make([]uint64, len(groups))
	for row, group := range groups {
		name := frame.Key(group)
		if name == "" {
			return nil, f.ErrorAt(row, column, "has no group; fill it in, with a value of its own if the row stands alone")
		}
		// Beyond 2^53, a float64 would take neighbouring ids for one.
		number, err := strconv.ParseFloat(name, 64)
		if err == nil && math.Abs(number) < 1<<53 {
			name = frame.NumberName(number)
		}
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(name)) // it cannot fail
		keys[row] = hash.Sum64()
	}
	return keys, nil
}

// hashFeatures keeps equal rows in one fold, whichever parties hold them. With the label
// in the hash, a row would be held out while its twins of the other class were trained on.
func hashFeatures(rows *boost.Rows) []uint64 {
	keys := make([]uint64, rows.Train.Frame.Rows)
	for _, feature := range rows.Model.Features {
		row := 0
		rows.Train.EachChunk(feature, func(_ *block.Block, _ int, values []float32) {
			for _, v := range values {
				bits := math.Float32bits(v)
				if v != v {
					bits = math.MaxUint32
				}
				keys[row] = block.Mix(keys[row] ^ uint64(bits))
				row++
			}
		})
	}
	return keys
}

// cellsPerFold is enough to balance the folds, yet so few that a cell's count says little of any row.
const cellsPerFold = 16

// foldsByHash puts rows in cells by their keys, sums each cell's rows by class, and deals the cells out to the folds.
func foldsByHash(ctx context.Context, agg *aggregate.Aggregator, rows *boost.Rows, plan Plan, keys []uint64) (*folds, error) {
	if plan.Group == "" {
		keys = hashFeatures(rows)
	}
	cells := make([][]int64, max(plan.Folds, 5)*cellsPerFold)
	for i := range cells {
		cells[i] = make([]int64, max(len(rows.Model.Classes), 1))
	}
	f, salt := new(folds), block.Mix(uint64(rows.Params.Seed))
	for _, b := range rows.Train.Blocks {
		for _, label := range b.Labels {
			cell := block.Mix(keys[len(f.of)]^salt) % uint64(len(cells))
			f.of = append(f.of, int32(cell))
			if rows.Model.Classes == nil {
				label = 0
			}
			cells[cell][int(label)]++
		}
	}
	err := agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		for _, counts := range cells {
			p.Counts(counts, exactmath.BitsFor(rows.Train.Total))
		}
	})
	if err != nil {
		return nil, err
	}
	if err := checkVariety(cells, rows, plan); err != nil {
		return nil, err
	}
	foldOf := deal(cells, plan.Folds)
	for row, cell := range f.of {
		f.of[row] = foldOf[cell]
	}
	for fold := range plan.Folds {
		f.names = append(f.names, fmt.Sprintf("fold %d", fold+1))
	}
	return f, nil
}

// checkVariety refuses rows that cannot be dealt out fairly.
func checkVariety(cells [][]int64, rows *boost.Rows, plan Plan) error {
	empty := 0
	for _, counts := range cells {
		empty += exactmath.Bit(slices.Max(counts) == 0)
	}
	// The share of empty cells gives the number of different keys, unless there are hardly any.
	size := float64(len(cells))
	different := size * exactmath.Log(size/float64(max(empty, 1)))
	switch {
	case plan.Group == "" && 10*empty > len(cells) && 3*different < float64(rows.Train.Total):
		return rows.Params.Errorf("the %d rows have only about %.0f different combinations of features, and equal rows share a fold, so no fold would be typical; "+
			"give {group} a column with another value for each row or patient", rows.Train.Total, different)
	case len(cells)-empty < plan.Folds:
		return rows.Params.Errorf("there are too few rows or groups for %d folds; lower {folds}", plan.Folds)
	}
	return nil
}

// deal gives each cell, the fullest first, to the fold that has least of its classes. Each class counts alike.
func deal(cells [][]int64, count int) (foldOf []int32) {
	totals := make([]int64, len(cells[0]))
	for _, counts := range cells {
		exactmath.AddInto(totals, counts)
	}
	overlap := func(a, b []int64) (sum float64) {
		for class, total := range totals {
			sum += float64(a[class]*b[class]) / float64(max(total*total, 1))
		}
		return sum
	}
	order := make([]int, len(cells))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(overlap(cells[b], totals), overlap(cells[a], totals)) })
	held := make([][]int64, count)
	for fold := range held {
		held[fold] = make([]int64, len(totals))
	}
	foldOf = make([]int32, len(cells))
	for _, cell := range order {
		best := 0
		for fold, has := range held {
			fuller := cmp.Compare(overlap(has, totals), overlap(held[best], totals))
			if cmp.Or(cmp.Compare(overlap(has, cells[cell]), overlap(held[best], cells[cell])), fuller) < 0 {
				best = fold
			}
		}
		foldOf[cell] = int32(best)
		exactmath.AddInto(held[best], cells[cell])
	}
	return foldOf
}
