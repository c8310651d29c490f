package boost_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

func deepParams(pipeline bool) params.Params {
	p := baseParams()
	p.Pipeline, p.Rounds = pipeline, 14
	p.MaxDepth, p.MinLeafRows = 10, 2
	return p
}

// Together sends each trip as one blocking call, so it shows what the model is without any overlap.
func TestOverlappingSumsChangesNeitherTheModelNorTheRoundTrips(t *testing.T) {
	for _, pipeline := range []bool{false, true} {
		errs := atEachSite(t, func(ctx context.Context, comm *communicator.Comm, d *boost.Dataset) error {
			overlapped, blocking := aggregate.New(comm), aggregate.New(comm)
			want, err := d.Fit(ctx, overlapped, deepParams(pipeline))
			if err != nil {
				return err
			}
			err = blocking.Together(ctx, 2, func(_ int, agg *aggregate.Aggregator) error {
				got, err := d.Fit(ctx, agg, deepParams(pipeline))
				if err == nil && !bytes.Equal(got.File, want.File) {
					t.Errorf("pipeline %t: the models differ", pipeline)
				}
				return err
			})
			a, b := overlapped.Traffic()[aggregate.Histograms], blocking.Traffic()[aggregate.Histograms]
			if a.Calls <= a.Trips || a.Trips != b.Calls || overlapped.Waited() <= 0 {
				t.Errorf("pipeline %t: overlapped, it took %+v, and blocking %+v", pipeline, a, b)
			}
			return err
		})
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAPartyThatIsInterruptedBetweenRoundsEndsTheOthersWaits(t *testing.T) {
	errs := atEachSite(t, func(ctx context.Context, comm *communicator.Comm, d *boost.Dataset) error {
		own, cancel := context.WithCancel(ctx)
		defer cancel()
		agg := aggregate.New(comm)
		b, err := boost.NewBooster(own, agg, d, deepParams(true), boost.State{})
		for err == nil && !b.Done() {
			if comm.Rank() == 2 && b.Report().Rounds == 3 {
				cancel()
			}
			_, err = b.Round(own)
		}
		agg.GiveUp(own, err)
		return err
	})
	for rank, err := range errs[:2] {
		told, ok := errors.AsType[*communicator.Error](err)
		if !ok || told.Rank != 2 {
			t.Errorf("rank %d: got %v, want rank 2 named", rank, err)
		}
	}
}
