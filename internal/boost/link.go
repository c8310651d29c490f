package boost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Traffic is what one party handed to the communicator, by kind.
type Traffic struct {
	Names      Amount // in the clear to the other parties: flags, and names of columns, classes and categories
	Counts     Amount // summed before the first round: rows by label, by range of each feature, and by size of gradient
	Histograms Amount // summed for each level of the trees; a round's first also carries the metrics
	Metrics    Amount // summed after the last round
}

// Amount counts calls and their payload.
type Amount struct {
	Calls int   `json:"calls"`
	Bytes int64 `json:"bytes"`
}

// A link is the only way by which anything leaves a party.
type link struct {
	comm    *communicator.Comm
	traffic Traffic
	packer  packer
}

// sum replaces each value that walk visits by its total over all parties.
// It calls walk twice, to pack and to unpack, and every party's walk must give the same widths.
func (l *link) sum(ctx context.Context, account *Amount, walk func(*packer)) error {
	if l.comm.Size() == 1 {
		return context.Cause(ctx)
	}
	p := &l.packer
	p.startPacking(l.comm.Size())
	walk(p)
	if p.finishPacking(); p.overflow {
		return l.fail(errors.New("a sum is wider than its bound; this is a bug in fedcomm"))
	}
	account.Calls++
	account.Bytes += 8 * int64(len(p.lanes))
	if err := communicator.Allreduce(ctx, l.comm, p.lanes, communicator.Sum); err != nil {
		return err
	}
	p.startUnpacking()
	walk(p)
	return nil
}

// announce shows a value to every party, and returns theirs by rank. It must hold nothing of a row but names.
func announce[T any](ctx context.Context, l *link, mine T) ([]T, error) {
	if l.comm.Size() == 1 {
		return []T{mine}, nil
	}
	encoded, err := json.Marshal(mine)
	if err != nil {
		return nil, l.fail(err)
	}
	l.traffic.Names.Calls++
	l.traffic.Names.Bytes += int64(len(encoded))
	parts, err := communicator.Exchange(ctx, l.comm, encoded)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(parts))
	for rank, part := range parts {
		if err := json.Unmarshal(part, &all[rank]); err != nil {
			return nil, fmt.Errorf("%s is not running this version of fedcomm train: %w", l.comm.Describe(rank), err)
		}
	}
	return all, nil
}

// fail ends the job for all over an error that only this party can see, and returns that error.
func (l *link) fail(err error) error {
	Abort(l.comm, err)
	return err
}

// Abort tells the other parties why this one gives up, without any of its cells.
func Abort(comm *communicator.Comm, err error) {
	if inFile, ok := errors.AsType[*datafile.Error](err); ok {
		err = errors.New(inFile.Public())
	}
	comm.Abort(err)
}

// bitsFor is the width that holds any number from 0 to n.
func bitsFor(n int64) uint { return uint(bits.Len64(uint64(n))) }
