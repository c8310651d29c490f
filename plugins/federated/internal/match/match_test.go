package match

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

type link struct {
	got     []hubwire.Frame
	backlog int
	closed  bool
}

func (l *link) Post(f hubwire.Frame) { l.got = append(l.got, f) }
func (l *link) Backlog() int         { return l.backlog }
func (*link) Finish()                {}
func (l *link) Close()               { l.closed = true }
func (*link) RemoteAddress() string  { return "somewhere" }

func (l *link) last() hubwire.Frame { return l.got[len(l.got)-1] }

func (l *link) failure() string {
	if l.last().Kind != hubwire.KindFail {
		return ""
	}
	return hubwire.ReadCause(l.last().Body.Bytes, 4).Message
}

// scene is a started job of four parties, with its world open.
type scene struct {
	*Table
	now   time.Time
	links []*link
	seats []*Seat
}

var everyone = []int{0, 1, 2, 3}

func newScene(table *Table, job string) *scene {
	s := &scene{Table: table, now: time.Unix(0, 0)}
	if table == nil {
		s.Table = New(Limits{Jobs: 4, Groups: 8, JobMemory: 1 << 20, Memory: 1 << 20, Grace: time.Minute}, hclog.NewNullLogger())
	}
	for _, rank := range everyone {
		l := new(link)
		seat, _ := s.Join(s.now, Federation{Names: []string{"a", "b", "c", "d"}}, rank, hubwire.Join{Job: job, Incarnation: fmt.Appendf(nil, "%16d", rank)}, l)
		s.links, s.seats = append(s.links, l), append(s.seats, seat)
	}
	for _, seat := range s.seats {
		seat.Receive(s.now, hubwire.Frame{Kind: hubwire.KindOpen, Body: hubwire.Ranks(everyone)})
	}
	return s
}

func (s *scene) add(rank int, step uint64, values ...float64) {
	s.seats[rank].Receive(s.now, hubwire.Frame{
		Kind: hubwire.KindPiece, Index: step, Ack: step, Method: hubwire.Reduce, Type: communicator.Float64, Operator: communicator.Sum,
		Body: hubwire.Concat(reduce.Bytes(values)),
	})
}

func TestFloatsAreAddedInRankOrderAndOnceHoweverTheyArrive(t *testing.T) {
	s, random := newScene(nil, ""), rand.New(rand.NewPCG(1, 1))
	for step := range uint64(100) {
		for _, rank := range random.Perm(4) {
			for range 1 + random.IntN(2) {
				s.add(rank, step, []float64{1e16, 1, -1e16, 1}[rank])
			}
		}
		if got := s.links[step%4].last(); got.Index != step || reduce.Elements[float64](got.Body.Bytes)[0] != 1 {
			t.Fatalf("step %d gave %+v", step, got)
		}
	}
	if held := s.Snapshot(s.now).BytesHeld; held > 2000 {
		t.Errorf("the hub holds %d bytes", held)
	}
}

func TestAPartyWithoutALinkIsAnnouncedAndGetsTheWholeGracePeriod(t *testing.T) {
	s := newScene(nil, "")
	s.seats[2].Drop(s.now)
	var announced []time.Duration
	for passed := time.Duration(0); passed < time.Minute; passed += 250 * time.Millisecond {
		before := len(s.links[0].got)
		s.Tick(s.now.Add(passed))
		for _, f := range s.links[0].got[before:] {
			if away, _ := hubwire.ReadRanks(f.Body.Bytes, 4); f.Kind != hubwire.KindAway || !slices.Equal(away, []int{2}) {
				t.Fatalf("after %v the hub sent %+v", passed, f)
			}
			announced = append(announced, passed)
		}
	}
	s.Tick(s.now.Add(time.Minute))
	if late := s.links[0].failure(); fmt.Sprint(announced) != "[2s 32s]" || !strings.HasPrefix(late, "c (rank 2) was lost") {
		t.Errorf("it was announced after %v, and then: %q", announced, late)
	}
}

func TestASelectionThatMakesNoSenseIsRefused(t *testing.T) {
	s := newScene(nil, "")
	for _, selection := range [][]int{{}, {0, 2}, {1, 1}, {2, 1}, {-1, 1}, {1, 4}} {
		join := hubwire.Join{Job: "some", Parties: selection, Incarnation: make([]byte, hubwire.IncarnationSize)}
		if _, err := s.Join(s.now, Federation{Names: []string{"a", "b", "c", "d"}}, 1, join, new(link)); err != errUnreadable {
			t.Errorf("%v gave %v", selection, err)
		}
	}
}

func TestTheSnapshotSaysWhoKeepsTheOthersWaiting(t *testing.T) {
	s := newScene(nil, "")
	s.add(0, 0, 1)
	s.add(3, 0, 1)
	s.now = s.now.Add(2 * time.Second)
	s.add(1, 0, 1)
	var got []string
	for _, p := range s.Snapshot(s.now.Add(3 * time.Second)).Jobs[0].Parties {
		got = append(got, fmt.Sprint(p.Awaited, " ", p.Delay, " ", p.BytesReceived > 0))
	}
	if want := []string{"false 0s true", "false 2s true", "true 5s true", "false 0s true"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAFullHubFailsTheJobThatIsOverItsShare(t *testing.T) {
	modest := newScene(nil, "modest")
	greedy := newScene(modest.Table, "greedy")
	greedy.add(0, 0, make([]float64, 100<<10)...)
	modest.add(0, 0, make([]float64, 40<<10)...)
	greedy.add(0, 1, 1)
	if modest.links[1].failure() != "" || !strings.Contains(greedy.links[1].failure(), "--max-memory") {
		t.Errorf("modest: %q; greedy: %q", modest.links[1].failure(), greedy.links[1].failure())
	}
}

func TestAPartyThatAsksAndDoesNotReadIsCutOff(t *testing.T) {
	s := newScene(nil, "")
	s.links[1].backlog = 1 << 30
	s.seats[1].Receive(s.now, hubwire.Frame{Kind: hubwire.KindAsk})
	if !s.links[1].closed || s.links[0].closed {
		t.Error("the wrong links were closed")
	}
}

func TestNoFramesCanCrashTheHubOrLeakItsMemory(t *testing.T) {
	for seed := range uint64(3000) {
		s, random := newScene(nil, ""), rand.New(rand.NewPCG(seed, 0))
		number := func() uint64 { return []uint64{0, 0, 0, 0, 1, 1, 2, 1<<64 - 1}[random.IntN(8)] }
		for i := 0; i < 60 && len(s.Snapshot(s.now).Jobs) > 0; i++ {
			f := hubwire.Frame{
				Kind:   []hubwire.Kind{hubwire.KindPiece, hubwire.KindPiece, hubwire.KindOpen, hubwire.KindEnd, hubwire.KindMessage, hubwire.KindAck, hubwire.KindAsk, hubwire.Kind(random.IntN(17))}[random.IntN(8)],
				Method: hubwire.Method(1 + seed%3), Type: communicator.Type(seed % 14), Operator: communicator.Operator(seed / 3 % 4),
				Peer: random.IntN(5), Stream: number(), Index: number(), Ack: number(), Body: hubwire.Ranks(random.Perm(4)[:random.IntN(2)*4]),
			}
			s.seats[random.IntN(4)].Receive(s.now, f)
		}
		s.Retire("")
		if held := s.Snapshot(s.now).BytesHeld; held != 0 {
			t.Fatalf("seed %d left %d bytes", seed, held)
		}
	}
}
