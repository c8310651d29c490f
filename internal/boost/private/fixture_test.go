package private

import (
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var (
	missing    = float32(math.NaN())
	objectives = []model.Objective{model.Binary, model.Multiclass, model.Regression}
	wards      = []string{"a", "b", "c", "unlisted"}
)

type row struct{ age, dose, ward, y float32 }

// truth is the score from which labels are drawn.
func (r row) truth() float64 {
	score := float64(r.age-50)/12 + []float64{-1, 0, 1}[int(r.ward)]
	if r.dose != r.dose {
		return score + 1
	}
	return score - math.Log(float64(r.dose)/1e-3)/2
}

// draw returns rows whose ages lie about a mean.
func draw(objective model.Objective, n int, age float64, seed uint64) []row {
	random, rows := rand.New(rand.NewPCG(seed, 1)), make([]row, n)
	for i := range rows {
		r := row{age: float32(math.Round(age + 12*random.NormFloat64())), dose: float32(1e-3 * math.Exp(random.NormFloat64())), ward: float32(random.IntN(3))}
		if random.IntN(5) == 0 {
			r.dose = missing
		}
		score := r.truth() + random.NormFloat64()
		switch {
		case objective == model.Regression:
			r.y = float32(5000 + 100*score)
		case objective == model.Multiclass && score > 1.5:
			r.y = 2
		case score > 0:
			r.y = 1
		}
		rows[i] = r
	}
	return rows
}

func frameOf(rows []row) *frame.Frame {
	var columns [4][]float32
	for _, r := range rows {
		for i, v := range []float32{r.age, r.dose, r.ward, r.y} {
			columns[i] = append(columns[i], v)
		}
	}
	f := &frame.Frame{Rows: len(rows)}
	for i, name := range []string{"age", "dose", "ward", "y"} {
		f.Add(frame.Numbers(name, columns[i]))
	}
	f.Column("ward").Kind, f.Column("ward").Words = frame.Text, wards
	return f
}

func paramsFor(objective model.Objective, epsilon float64) params.Params {
	p := params.Defaults()
	p.Label, p.Objective, p.Epsilon = "y", objective, epsilon
	p.Schema = &study.Schema{
		Classes: map[model.Objective][]string{model.Binary: {"0", "1"}, model.Multiclass: {"0", "1", "2"}}[objective],
		Columns: []study.Column{{Name: "age"}, {Name: "dose"}, {Name: "ward", Categories: wards[:3]}},
	}
	return p
}

func newTraining(p params.Params, train, valid []row) (*Training, error) {
	data := must(boost.NewData(frameOf(train), p))
	if valid != nil {
		must(0, data.SetValid(frameOf(valid), p))
	}
	return NewTraining(data, p)
}

var free = Options{Spend: func(Guarantee) error { return nil }}

// A wire is the backend of one of four parties with masks. It keeps all that the party
// sends. The others repeat its announcements, and reply decides what each sum comes to.
type wire struct {
	communicator.Backend
	reply func(call int, sent []int64) []int64
	log
}

type log struct {
	calls   []string // the kind and size of each, and of each announcement its content
	sent    [][]int64
	replies [][]int64
	sigmas  []int64 // with which each sum's noise was drawn
	charged []query
	aborted string
}

const parties, honest = 4, 3

func (w *wire) Info() communicator.Info {
	return communicator.Info{Name: "wire", Size: parties, MasksSums: true, ChunkSize: 64 << 20}
}
func (w *wire) Abort(cause *communicator.Error)        { w.aborted = cause.Error() }
func (w *wire) Close() error                           { return nil }
func (w *wire) Missing(context.Context) ([]int, error) { return nil, nil }
func (w *wire) Fail(*communicator.Error)               {}

func (w *wire) OpenGroup(context.Context, communicator.Membership) (communicator.Group, error) {
	return w, nil
}

func (w *wire) Run(_ context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	blocks := must(chunks.Next())
	content := ""
	if call.Kind == communicator.KindAllreduce {
		sent := make([]int64, call.Length)
		must(binary.Decode(blocks[0], binary.LittleEndian, sent))
		reply := w.reply(len(w.sent), sent)
		w.sent, w.replies = append(w.sent, sent), append(w.replies, reply)
		must(binary.Encode(blocks[0], binary.LittleEndian, reply))
	} else {
		content = string(blocks[0])
		for _, block := range blocks[1:] {
			copy(block, blocks[0])
		}
	}
	w.calls = append(w.calls, call.Header().String()+content)
	return chunks.Release()
}

// A flaw is a mistake that the audits must notice.
type flaw string

const (
	none      flaw = "no flaw"
	halved    flaw = "the noise is halved"
	uncharged flaw = "a release goes uncharged"
)

// audit runs an audit on the code as it is, where it must pass, and with each flaw, where it must not.
func audit(t *testing.T, passes func(t *testing.T, f flaw) bool) {
	for _, f := range []flaw{none, halved, uncharged} {
		t.Run(string(f), func(t *testing.T) {
			if passed := passes(t, f); passed != (f == none) {
				t.Errorf("passed: %v", passed)
			}
		})
	}
}

// A job is one party's part in a run, on some rows.
type job struct {
	name      string
	guarantee Guarantee
	start     func(ctx context.Context, agg *aggregate.Aggregator) (*mechanism, error)
	run       func(ctx context.Context, m *mechanism) error
	frame     *frame.Frame
}

// A trial says where a run's noise and replies come from.
type trial struct {
	flaw  flaw
	noise func(sigma int64) int64 // nil leaves the real sampler
	// replay gives the replies. If it is nil, they are the party's own values plus the noise of the honest others.
	replay [][]int64
	random *rand.Rand
}

func silence(int64) int64 { return 0 }

func (j job) try(ctx context.Context, tr trial) log {
	w := new(wire)
	var drawn int64
	w.reply = func(call int, sent []int64) []int64 {
		w.sigmas, drawn = append(w.sigmas, drawn), 0
		if tr.replay != nil {
			return tr.replay[call]
		}
		reply := slices.Clone(sent)
		for i := range reply {
			reply[i] += int64(tr.random.NormFloat64() * float64(w.sigmas[call]) * math.Sqrt(honest))
		}
		return reply
	}
	comm := must(communicator.New(ctx, w, communicator.Options{}))
	defer comm.Close()
	m := must(j.start(ctx, aggregate.New(comm)))
	noise := m.noise
	if tr.noise != nil {
		noise = tr.noise
	}
	m.noise = func(sigma int64) int64 {
		if tr.flaw == halved {
			sigma /= 2
		}
		drawn = sigma
		return noise(sigma)
	}
	if tr.flaw == uncharged {
		// It has noise, but as little as if it had the budget to itself, in each of three columns.
		m.charged = nil
		values := slices.Repeat([]int64{int64(j.frame.Rows) * unit}, 3)
		must(m.release(ctx, countsQuery(1, wholeBudget), values))
		m.charged = nil
	}
	must(0, j.run(ctx, m))
	w.charged = m.charged
	return w.log
}
