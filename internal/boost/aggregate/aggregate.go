// Package aggregate is the only way by which anything leaves a party. Each call says
// what it discloses, and is counted under that for the run record.
package aggregate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// Disclosure is one kind of data that leaves a party.
type Disclosure int

// The disclosures. Names travel by [Announce], and the rest as sums.
const (
	Names Disclosure = iota
	Counts
	Histograms
	Metrics
	Description
	Assessment
)

// Disclosures describes each [Disclosure] to a site's auditors. A {name} in it is a parameter's.
var Disclosures = [...]struct{ Kind, Content string }{
	Names: {"names", "the training flags, the names of the features, of classes that are not small whole numbers " +
		"and of categories that are not rare, the checkpoint's flags and round, and the model's hash"},
	Counts: {"counts", "parties that have rows, and that have standardised each feature; rows by class, by a hash of each category, by range of each feature and by size of weight and gradient; " +
		"totals of weights, labels, exposures and events; for cox, rows by range of time; with {checkpoint}, a checksum of the rows"},
	Histograms: {"histograms", "gradients, hessians and rows by tree node, feature and bin; " +
		"each round's loss, correct predictions and sizes of gradients; for cox, each round's risks and events by range of time"},
	Metrics: {"metrics", "loss, correct predictions, and rows by class and predicted score; for cox, events and censored rows by range of time and predicted risk"},
	Description: {"description", "for describe or {report}: rows by group, category and missing value; " +
		"each column's total, squares and rows below the bounds that find its quartiles"},
	Assessment: {"assessment", "for {report}: rows, weights, predictions and labels by range of predicted score; " +
		"the metrics' sums by bucket of rows, for the bootstrap"},
}

// ErrFalseSums ends a job whose totals no rows could have given.
var ErrFalseSums = errors.New("the sums cannot be those of real rows, so a party has sent false ones; " +
	"check that all run the same release of fedcomm, and if they do, report this as a bug")

// Traffic is what a party has handed to the communicator, by [Disclosure].
type Traffic [len(Disclosures)]Amount

// Amount counts calls and their payload.
type Amount struct {
	Calls int   `json:"calls"`
	Bytes int64 `json:"bytes"`
	// Trips counts calls that travel at the same time as one.
	Trips int `json:"round_trips"`
}

// An Aggregator sums over all parties. One goroutine uses it at a time.
type Aggregator struct {
	comm    *communicator.Comm
	traffic Traffic
	trips   int // so far, one after another
	waited  time.Duration
	queued  []*Pending
	packers []*Packer // not in use
	// shared takes the requests of one of the aggregators of [Aggregator.Together].
	shared chan<- *request
}

// New returns an aggregator over comm's ranks.
func New(comm *communicator.Comm) *Aggregator { return &Aggregator{comm: comm} }

// Traffic returns the totals so far.
func (a *Aggregator) Traffic() Traffic { return a.traffic }

// Waited is the time so far for which this party stood idle, waiting for the link or for slower parties.
func (a *Aggregator) Waited() time.Duration { return a.waited }

func (a *Aggregator) waitedSince(start time.Time) { a.waited += time.Since(start) }

// Rank is this party's.
func (a *Aggregator) Rank() int { return a.comm.Rank() }

// Parties is their number.
func (a *Aggregator) Parties() int { return a.comm.Size() }

// Masked reports whether the parties count on not seeing each other's share of a sum.
func (a *Aggregator) Masked() bool { return a.comm.Info().MasksSums }

// Describe names a party for people.
func (a *Aggregator) Describe(rank int) string { return a.comm.Describe(rank) }

// Sum replaces each value that walk visits by its total over all parties.
// It calls walk twice, to pack and to unpack, and every party's walk must give the same widths.
func (a *Aggregator) Sum(ctx context.Context, what Disclosure, walk func(*Packer)) error {
	return a.Queue(what, walk).Wait(ctx)
}

// Announce shows a value to every party, and returns theirs by rank. It must hold nothing of a row but names.
func Announce[T any](ctx context.Context, a *Aggregator, mine T) ([]T, error) {
	if a.comm.Size() == 1 {
		return []T{mine}, nil
	}
	encoded, err := json.Marshal(mine)
	if err != nil {
		return nil, a.Fail(err)
	}
	r := &request{what: Names, text: encoded}
	if err := a.submit(ctx, r); err != nil {
		return nil, err
	}
	all := make([]T, len(r.texts))
	for rank, text := range r.texts {
		if err := json.Unmarshal(text, &all[rank]); err != nil {
			return nil, fmt.Errorf("%s is not running this version of fedcomm train: %w", a.Describe(rank), err)
		}
	}
	return all, nil
}

// A request is one sum, in place, or one announcement.
type request struct {
	what  Disclosure
	lanes []uint64
	text  []byte
	texts [][]byte // the reply to text, by rank
	done  chan error
}

func (a *Aggregator) submit(ctx context.Context, r *request) (err error) {
	if a.shared != nil {
		r.done = make(chan error)
		a.shared <- r
		return <-r.done // the call that it joins obeys ctx
	}
	defer a.waitedSince(time.Now())
	a.trips++
	a.traffic[r.what].Trips++
	a.traffic[r.what].Calls++
	a.traffic[r.what].Bytes += int64(8*len(r.lanes) + len(r.text))
	if r.what != Names {
		return communicator.Allreduce(ctx, a.comm, r.lanes, communicator.Sum)
	}
	a.traffic[r.what].Trips++ // the lengths go first
	r.texts, err = communicator.Exchange(ctx, a.comm, r.text)
	// Callers compare the others' words with what came back as their own.
	if err == nil && !bytes.Equal(r.texts[a.Rank()], r.text) {
		return a.Fail(errors.New("this party's own message came back changed; check the hub, or the communicator's plugin"))
	}
	return err
}

// Fail ends the job for all over an error that only this party can see, and returns
// that error. The others are told why, without any cell.
func (a *Aggregator) Fail(err error) error {
	public := err
	if inFrame, ok := errors.AsType[*frame.Error](err); ok {
		public = errors.New(inFrame.Public())
	}
	a.comm.Abort(public)
	return err
}

// GiveUp follows any error that ends training. Without it, a hub would count a job
// as finished if all its parties had come to one error by themselves.
func (a *Aggregator) GiveUp(ctx context.Context, err error) {
	_, told := errors.AsType[*communicator.Error](err)
	if ctx.Err() != nil && a.comm.Size() > 1 {
		// The others may be waiting in another group than that of the call which was cut short.
		a.comm.Abort(errors.New("it was interrupted"))
	}
	if told || ctx.Err() != nil || a.comm.Size() == 1 {
		return
	}
	// Each party gets to that error first. The barrier fails if one has aborted already.
	_ = a.comm.Barrier(ctx)
	a.comm.Abort(errors.New("training failed; see the parties' output"))
}
