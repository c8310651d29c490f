package xgboost

import (
	"context"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

func reduction(t communicator.Type, op communicator.Operator) communicator.Call {
	return communicator.Call{Kind: communicator.KindAllreduce, Type: t, Operator: op}
}

// answered has each of three ranks' rules answer one call, in place. It returns what leaving the phase gives.
func answered(version string, phases [3]Phase, call communicator.Call, buffers [3][]byte) (failures [3]error) {
	comms := commtest.Memory(3)
	_ = commtest.Each(3, func(rank int) error {
		rules := NewRules(comms[rank], version)
		rules.Enter(context.Background(), phases[rank])
		_ = rules.Answer(call, buffers[rank]) // Leave repeats it
		failures[rank] = rules.Leave()
		return nil
	})
	_ = commtest.Each(3, func(rank int) error { return comms[rank].Close() })
	return failures
}

func all(phase Phase) [3]Phase { return [3]Phase{phase, phase, phase} }

func TestTheRulesAnswerEachKindOfCall(t *testing.T) {
	sum, largest := reduction(communicator.Int64, communicator.Sum), reduction(communicator.Uint64, communicator.Max)
	oneEmpty := [3]Phase{Evaluating, EvaluatingNoRows, Evaluating}
	for name, c := range map[string]struct {
		phases [3]Phase
		call   communicator.Call
		given  [3][]uint64
		want   []uint64
	}{
		"a sum":                    {all(Training), sum, [3][]uint64{{1, 2}, {3, 4}, {5, 6}}, []uint64{9, 12}},
		"a sum with an empty set":  {oneEmpty, sum, [3][]uint64{{1, 2}, {1, 1}, {5, 6}}, []uint64{6, 8}},
		"an equal maximum":         {all(Training), largest, [3][]uint64{{7}, {7}, {7}}, []uint64{7}},
		"the shape of AUC's input": {oneEmpty, largest, [3][]uint64{{10, 30, 1, 1}, {0, 0, 0, 0}, {2, 6, 1, 1}}, []uint64{12, 36, 1, 1}},
		"the script's own maximum": {all(Script), largest, [3][]uint64{{1, 9}, {8, 2}, {3, 3}}, []uint64{8, 9}},
	} {
		buffers := [3][]byte{reduce.Bytes(c.given[0]), reduce.Bytes(c.given[1]), reduce.Bytes(c.given[2])}
		for rank, err := range answered("3.5.0", c.phases, c.call, buffers) {
			if err != nil || !slices.Equal(c.given[rank], c.want) {
				t.Errorf("%s: rank %d got %v and %v, want %v", name, rank, c.given[rank], err, c.want)
			}
		}
	}
}

func TestOnlyTheSeedOfOlderReleasesMayDifferInABroadcast(t *testing.T) {
	broadcast := communicator.Call{Kind: communicator.KindBroadcast, Type: communicator.Uint8}
	seeds := [3][]byte{[]byte("abcd"), []byte("efgh"), []byte("ijkl")}
	for _, err := range answered("3.3.0", all(Training), broadcast, seeds) {
		wantBlame(t, err, communicator.ErrMismatch, communicator.NoRank, "broadcast of 4 bytes that differ")
	}
	for rank, err := range answered("3.2.0", all(Training), broadcast, seeds) {
		if err != nil || string(seeds[rank]) != "abcd" {
			t.Errorf("rank %d got %q and %v, want the seed of rank 0", rank, seeds[rank], err)
		}
	}
}

func TestSketchesAndCallsOutsideAPhaseAreRefused(t *testing.T) {
	for words, phase := range map[string]Phase{"began to merge sketches": Training, "outside training": Idle} {
		sizes := [3][]byte{make([]byte, 24), make([]byte, 24), make([]byte, 24)}
		for rank, err := range answered("3.2.0", all(phase), reduction(communicator.Uint64, communicator.Sum), sizes) {
			wantBlame(t, err, communicator.ErrUnsupported, rank, words)
		}
	}
}

func TestOnlyTheScriptLearnsItsRank(t *testing.T) {
	comms := commtest.Memory(2)
	defer func() { _ = commtest.Each(2, func(rank int) error { return comms[rank].Close() }) }()
	rules := NewRules(comms[1], "3.5.0")
	for phase, want := range map[Phase]int{Training: 0, Evaluating: 0, Script: 1} {
		if rank, size := rules.Enter(t.Context(), phase); rank != want || size != 2 {
			t.Errorf("phase %d is told rank %d of %d, want %d of 2", phase, rank, size, want)
		}
	}
}

func TestTheContextAndTheCommandDoNotMix(t *testing.T) {
	err := beside(t, `{"Protocol":2,"FromPython":true}`, func(*Bridge) error { return nil }, func(*communicator.Comm) error { return nil })
	wantBlame(t, err, communicator.ErrMismatch, 1, "use the same everywhere")
}

func TestRootTotalsComeFromTheHistogramOnlyIfNoValueIsMissing(t *testing.T) {
	// The gradient total given differs from the first column's, to show which one counts.
	for name, c := range map[string]struct {
		firstBins   int
		given, want []float64
	}{
		"no missing value": {2, []float64{100, 6}, []float64{8, 12}},
		"a missing value":  {0, []float64{100, 6}, []float64{200, 12}},
		"another sum":      {2, []float64{100, 7}, []float64{200, 14}},
	} {
		comms := commtest.Memory(2)
		err := commtest.Each(2, func(rank int) error {
			defer comms[rank].Close()
			rules, sum, totals := NewRules(comms[rank], "3.5.0"), reduction(communicator.Float64, communicator.Sum), slices.Clone(c.given)
			rules.Train(Layout{Bins: 3, FirstBins: c.firstBins})
			rules.Enter(t.Context(), Training)
			_ = rules.Answer(sum, reduce.Bytes([]float64{1, 2, 3, 4, 4, 6})) // Leave repeats a failure
			_ = rules.Answer(sum, reduce.Bytes(totals))
			if !slices.Equal(totals, c.want) {
				t.Errorf("%s: got %v, want %v", name, totals, c.want)
			}
			return rules.Leave()
		})
		if err != nil {
			t.Error(err)
		}
	}
}
