package federated_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/federated"
)

const marker = "PLANTED-MARKER"

func fit(ctx context.Context, agg *aggregate.Aggregator, f *frame.Frame, p params.Params) ([]byte, error) {
	data, err := boost.NewData(f, p)
	if err != nil {
		return nil, err
	}
	rows, err := boost.Prepare(ctx, agg, data, p, boost.Options{})
	if err != nil {
		return nil, err
	}
	dataset, err := rows.Bin(ctx, agg)
	if err != nil {
		return nil, err
	}
	result, err := dataset.Fit(ctx, agg, p)
	if err != nil {
		return nil, err
	}
	return result.File, nil
}

// train runs the built-in trainer behind a spy, and returns the model and all that the hub saw.
func train(t *testing.T, mode string) (model []byte, record []seen, log string) {
	s, ctx, models := newSpy(t, 3), bounded(t), make([][]byte, 3)
	comms := join(t, s.Files, "secure_aggregation", mode)
	p := params.Defaults()
	p.Label, p.Rounds, p.MaxDepth = "label", 3, 3
	must(t, each(comms, func(c *communicator.Comm) (err error) {
		random := rand.New(rand.NewPCG(uint64(c.Rank()), 0))
		var as, bs, labels []float32
		for range 150 {
			a, b := float32(random.NormFloat64()), float32(random.NormFloat64())
			label := float32(0)
			if a*b > 0 {
				label = 1
			}
			as, bs, labels = append(as, a), append(bs, b), append(labels, label)
		}
		label := frame.Numbers("label", labels)
		label.Kind, label.Words = frame.Text, []string{marker + "-false", marker + "-true"}
		rows := &frame.Frame{Rows: len(labels)}
		rows.Add(frame.Numbers(marker, as))
		rows.Add(frame.Numbers("b", bs))
		rows.Add(label)
		models[c.Rank()], err = fit(ctx, aggregate.New(c), rows, p)
		if err != nil {
			return err
		}
		return errors.Join(communicator.Send(ctx, c, []byte(marker), (c.Rank()+1)%3, 0), c.Barrier(ctx))
	}))
	must(t, closeAll(comms))
	return models[0], s.take(), s.log.String()
}

func TestTheHubSeesNoInputNoSumAndNoMarkerUnlessMasksAreOff(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	// A run without masks shows what the inputs and the sums are, 16 bytes at a time.
	plainModel, plain, _ := train(t, "off")
	secrets := map[[16]byte]hubwire.Kind{}
	for _, f := range plain {
		for b := f.Body.Bytes; (f.Kind == hubwire.KindPiece || f.Kind == hubwire.KindResult) && len(b) >= 16; b = b[16:] {
			secrets[[16]byte(b)] = f.Kind
		}
	}
	search := func(record []seen, log string) (inputs, sums, markers int) {
		markers = strings.Count(log, marker)
		for _, f := range record {
			markers += bytes.Count(f.Body.Bytes, []byte(marker))
			for b := f.Body.Bytes; len(b) >= 16; b = b[1:] {
				if kind := secrets[[16]byte(b)]; kind == hubwire.KindPiece {
					inputs++
				} else if kind == hubwire.KindResult {
					sums++
				}
			}
		}
		return inputs, sums, markers
	}

	_, record, log := train(t, "off")
	if inputs, sums, markers := search(record, log); inputs < 100 || sums < 100 || markers < 3 {
		t.Errorf("without masks the search found only %d inputs, %d sums and %d markers", inputs, sums, markers)
	}
	model, record, log := train(t, "on")
	if inputs, sums, markers := search(record, log); inputs+sums+markers > 0 {
		t.Errorf("with masks the hub saw %d inputs, %d sums and %d markers", inputs, sums, markers)
	}
	if !bytes.Equal(model, plainModel) {
		t.Error("masks changed the model")
	}
	for _, f := range record {
		if op := f.Call.Call().Operator; f.Kind == hubwire.KindPiece && op > communicator.Sum {
			t.Fatalf("the trainer used %v, which shows each party's input to the others", op)
		}
	}
}

func TestEqualInputsNeverLookAlikeAndIntegersTravelAsThemselves(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	s, ctx, blocks := newSpy(t, 3), bounded(t), map[[16]byte]bool{}
	const size = 260 << 10 // two chunks
	for job := range 2 {
		comms := join(t, s.Files, "job", fmt.Sprint(job))
		must(t, each(comms, func(c *communicator.Comm) error {
			g, err := c.Group(ctx, "twin", []int{0, 1, 2})
			for _, c := range []*communicator.Comm{c, g, c, g} {
				if err == nil {
					err = errors.Join(
						communicator.Allreduce(ctx, c, make([]int64, size/8), communicator.Sum),
						communicator.Allreduce(ctx, c, make([]uint32, size/4), communicator.Sum),
						communicator.Allreduce(ctx, c, []float64{0, 0, math.NaN()}, communicator.Sum),
						communicator.Allgather(ctx, c, make([]byte, 300)),
						communicator.Send(ctx, c, make([]byte, 100), (c.Rank()+1)%3, 0))
				}
			}
			return err
		}))
		must(t, closeAll(comms))
	}
	integers := 0
	for _, f := range s.take() {
		call := f.Call.Call()
		if f.Kind == hubwire.KindPiece && (call.Type == communicator.Int64 || call.Type == communicator.Uint32) {
			integers += len(f.Body.Bytes) - call.Type.Size() // each piece ends with its checksum
		}
		// A message passes the spy twice, and counts on its way in.
		if f.Kind == hubwire.KindPiece && call.Number > 0 || f.Kind == hubwire.KindMessage && f.Peer == (f.rank+1)%3 {
			for b := f.Body.Bytes; len(b) >= 16; b = b[min(len(b), 1024):] {
				if blocks[[16]byte(b)] {
					t.Fatalf("%v repeats bytes that the hub has seen before", f.Call)
				}
				blocks[[16]byte(b)] = true
			}
		}
	}
	if payload := 2 * 3 * 4 * 2 * size; integers != payload {
		t.Errorf("%d bytes of integers took %d", payload, integers)
	}
}

func TestAPieceThatIsSentAgainHasTheSameBytes(t *testing.T) {
	t.Parallel()
	s := newSpy(t, 2)
	comms, relays := joinRelayed(t, s.Files, wanlink.Link{})
	cut := false
	s.set(func(rank int, f *hubwire.Frame) {
		if f.Kind == hubwire.KindPiece && rank == 1 && !cut {
			f.Kind, cut = 0, true
			relays[1].Cut()
		}
	})
	// The first piece of this sum is random, since it asks for wider lanes.
	must(t, each(comms, func(c *communicator.Comm) error {
		buf := []float64{1e300}
		return verdict(communicator.Allreduce(bounded(t), c, buf, communicator.Sum), buf, 2e300)
	}))
	copies := slices.DeleteFunc(s.take(), func(f seen) bool { return f.rank != 1 || f.Kind != hubwire.KindPiece || f.Index != firstStep })
	if len(copies) != 2 || !bytes.Equal(copies[0].Body.Bytes, copies[1].Body.Bytes) || copies[0].Tag != copies[1].Tag {
		t.Errorf("the piece was sent as %v", copies)
	}
}

func TestOrdinaryFloatsTakeOneStep(t *testing.T) {
	t.Parallel()
	s, ctx := newSpy(t, 3), bounded(t)
	comms := join(t, s.Files)
	s.take()
	must(t, each(comms, func(c *communicator.Comm) error {
		// Histogram bins: sums of float32 gradients, in float64.
		random, bins := rand.New(rand.NewPCG(uint64(c.Rank()), 0)), make([]float64, 7168)
		for range 100_000 {
			bins[random.IntN(len(bins))] += float64(float32(random.NormFloat64()))
		}
		return communicator.Allreduce(ctx, c, bins, communicator.Sum)
	}))
	if pieces := slices.DeleteFunc(s.take(), func(f seen) bool { return f.Kind != hubwire.KindPiece }); len(pieces) != 3 {
		t.Errorf("3 parties sent %d pieces", len(pieces))
	}
}

func TestRareFloatsComeThroughWhenPartiesHaveDifferentWindows(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	s, ctx := newSpy(t, 3), bounded(t)
	s.set(func(rank int, f *hubwire.Frame) { f.Credit, s.record = rank*400<<10, nil })
	rare := map[int]float64{5: 1e-30, 40_000: 1e300, 40_001: math.Inf(-1), 70_000: 1e-40, 170_000: 1e30}
	must(t, commtest.Each(3, func(rank int) error {
		settings := s.Settings(rank)
		settings["COMMUNICATOR_ADDRESS"] = s.Address
		backend, err := federated.New(ctx, plugins.Config{Settings: settings, Rank: -1, InProcess: true})
		if err != nil {
			return err
		}
		federated.HoldAtMost(backend, 2)
		c, err := communicator.New(ctx, backend, communicator.Options{})
		if err != nil {
			return err
		}
		buf := slices.Repeat([]float64{0.25}, 180_000)
		for at, x := range rare {
			buf[at] = 0
			if at%3 == rank {
				buf[at] = x
			}
		}
		err = communicator.Allreduce(ctx, c, buf, communicator.Sum)
		for at, x := range rare {
			if buf[at] == x {
				buf[at] = 0.75
			}
		}
		return errors.Join(verdict(err, buf, 0.75), c.Close())
	}))
}

func TestManyPartiesSumAndReduce(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	comms, ctx := join(t, start(t, 24)), bounded(t)
	must(t, each(comms, func(c *communicator.Comm) error {
		buf := slices.Repeat([]int64{int64(c.Rank())}, 6000)
		return errors.Join(sum(ctx, c, 512, 0), verdict(communicator.Allreduce(ctx, c, buf, communicator.Max), buf, 23))
	}))
}
