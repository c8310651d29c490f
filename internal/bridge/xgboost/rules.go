package xgboost

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// XGBoost's public numbers for types and operators index these. Its long double has no counterpart.
var (
	types = []communicator.Type{
		communicator.Float16, communicator.Float32, communicator.Float64, 0,
		communicator.Int8, communicator.Int16, communicator.Int32, communicator.Int64,
		communicator.Uint8, communicator.Uint16, communicator.Uint32, communicator.Uint64,
	}
	operators = []communicator.Operator{communicator.Max, communicator.Min, communicator.Sum, communicator.And, communicator.Or, communicator.Xor}
)

// Reduction returns the allreduce that XGBoost means by its numbers for a type and an operator.
func Reduction(comm *communicator.Comm, element, operator uint32) (communicator.Call, error) {
	if int(element) >= len(types) || types[element] == 0 || int(operator) >= len(operators) {
		return communicator.Call{}, blame(comm, communicator.ErrUnsupported, comm.Rank(),
			"the XGBoost of %s asked for operation %d on type %d, which fedcomm lacks; use floats of up to 64 bits, or integers", operator, element)
	}
	return communicator.Call{Kind: communicator.KindAllreduce, Type: types[element], Operator: operators[operator]}, nil
}

// Phase is what XGBoost is doing when it makes a call. The Python package has the same numbers.
type Phase int

// The phases.
const (
	Idle             Phase = iota
	Training               // one round
	Evaluating             // the built-in metrics
	EvaluatingNoRows       // the same, on a set of which this party has no rows
	Script                 // a call that the user's own code makes through xgboost.collective
)

// Rules decide what becomes of each collective call on the direct route. Whatever XGBoost
// asks for while it trains or evaluates, the communicator gets one sum or nothing.
// Any thread may call them, and they know nothing of how a call was intercepted.
type Rules struct {
	comm           *communicator.Comm
	broadcastsSeed bool

	mu      sync.Mutex // held during a call; guards the rest
	ctx     context.Context
	phase   Phase
	sums    *trainingSums
	failure error // XGBoost keeps only its text
}

// NewRules returns the rules for a release of XGBoost, and logs who will see what.
func NewRules(comm *communicator.Comm, version string) *Rules {
	comm.Options().Logger.Info("XGBoost takes the direct route: only sums leave this rank; " + bridge.Histograms(comm))
	r, _ := releaseOf(version) // ChooseRoute has checked it
	return &Rules{comm: comm, broadcastsSeed: r.before(3, 3), sums: newTrainingSums(comm, Layout{})}
}

// Train says that the rounds from now on belong to another run, on a matrix of this layout.
func (r *Rules) Train(layout Layout) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sums = newTrainingSums(r.comm, layout)
}

// Enter begins a phase, and returns the place in the job that XGBoost must be told.
//
// Only the script learns its true rank. XGBoost gathers by summing a buffer with a slot for
// each rank, which no mask could hide. If every party is rank 0, there are no such slots.
func (r *Rules) Enter(ctx context.Context, phase Phase) (rank, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ctx, r.phase = ctx, phase
	if phase == Training {
		r.sums.nextRound()
	}
	if phase == Script {
		return r.comm.Rank(), r.comm.Size()
	}
	return 0, r.comm.Size()
}

// Leave ends the phase, and returns the first failure of any call so far.
func (r *Rules) Leave() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.phase = Idle
	return r.failure
}

// Answer makes one of XGBoost's allreduces or broadcasts, in place. After a failure, every call fails.
func (r *Rules) Answer(call communicator.Call, buf []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = r.answer(call, buf)
	}
	return r.failure
}

func (r *Rules) answer(call communicator.Call, buf []byte) error {
	sum := call.Kind == communicator.KindAllreduce && call.Operator == communicator.Sum
	counts := 0
	if call.Type == communicator.Uint64 {
		counts = len(buf) / 8
	}
	switch {
	case r.phase == Idle:
		return r.refuse("the XGBoost of %s made a collective call outside training and evaluation")
	case r.phase == Script:
		return r.comm.Do(r.ctx, call, buf)
	case len(buf) == 0:
		return nil
	case sum && counts > 1:
		return r.refuse("the XGBoost of %s began to merge sketches, which hold real feature values")
	case sum && r.phase == EvaluatingNoRows:
		clear(buf) // XGBoost would count an empty set as one query
		return r.comm.Do(r.ctx, call, buf)
	case sum && r.phase == Training && call.Type == communicator.Float64:
		return r.sums.sum(r.ctx, reduce.Elements[float64](buf))
	case sum:
		return r.comm.Do(r.ctx, call, buf)
	case r.phase != Training && call.Operator == communicator.Max && counts >= 2:
		return r.shapeOfScores(buf)
	case r.phase == Training && call.Kind == communicator.KindBroadcast && len(buf) == 4 && r.broadcastsSeed:
		return r.seed(buf)
	}
	return r.requireEqual(call, buf)
}

func (r *Rules) refuse(format string) error {
	err := blame(r.comm, communicator.ErrUnsupported, r.comm.Rank(), format+"; use tree_method=hist, and a release of XGBoost that fedcomm's docs list")
	r.comm.Abort(err)
	return err
}

// seed gives all the seed of rank 0's column sampler, which the parameters decide.
func (r *Rules) seed(buf []byte) error {
	if r.comm.Rank() != 0 {
		clear(buf)
	}
	return r.comm.Do(r.ctx, communicator.Call{Kind: communicator.KindAllreduce, Type: communicator.Uint32, Operator: communicator.Sum}, buf)
}

// shapeOfScores answers the maximum by which AUC helps a party that has no rows. It starts with the
// numbers of labels and of scores, of which only the ratio matters, so their sums serve.
// The rest is equal at all parties that have rows, so its mean over them serves.
func (r *Rules) shapeOfScores(buf []byte) error {
	shape := make([]uint64, len(buf)/8+1)
	copy(reduce.Bytes(shape), buf)
	holders := &shape[len(shape)-1]
	if shape[0] == 0 {
		clear(shape)
	} else {
		*holders = 1
	}
	if err := communicator.Allreduce(r.ctx, r.comm, shape, communicator.Sum); err != nil {
		return err
	}
	for i := 2; i < len(shape)-1; i++ {
		shape[i] /= max(*holders, 1)
	}
	copy(buf, reduce.Bytes(shape))
	return nil
}

// requireEqual answers a maximum or a broadcast of what all parties should hold already, such
// as the number of columns. It sums a digest, and leaves the buffer as it is.
func (r *Rules) requireEqual(call communicator.Call, buf []byte) error {
	digest := sha256.Sum256(buf)
	var own [4]int64
	for i := range own {
		own[i] = int64(binary.LittleEndian.Uint32(digest[4*i:]))
	}
	total := own
	if err := communicator.Allreduce(r.ctx, r.comm, total[:], communicator.Sum); err != nil {
		return err
	}
	for i := range own {
		if total[i] != own[i]*int64(r.comm.Size()) {
			return communicator.Errorf(communicator.ErrMismatch, communicator.NoRank, "XGBoost asked for a %v of %d bytes that differ between the parties, "+
				"and the direct route sends only sums; check that their callbacks change parameters alike", nameOf(call), len(buf))
		}
	}
	return nil
}

func nameOf(call communicator.Call) string {
	if call.Kind.Reduces() {
		return call.Operator.String()
	}
	return call.Kind.String()
}
