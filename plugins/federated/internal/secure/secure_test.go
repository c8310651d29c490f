package secure

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/x448/float16"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/match"
)

// link keeps the last frame that the hub sent.
type link struct{ last hubwire.Frame }

func (l *link) Post(f hubwire.Frame) { l.last = f }
func (*link) Backlog() int           { return 0 }
func (*link) Finish()                {}
func (*link) Close()                 {}
func (*link) RemoteAddress() string  { return "" }

// world is a group that has made its keys through the hub's state machine.
type world struct {
	keys         []*Keys
	handshakes   []*Handshake
	envelopes    []hubwire.Frame // as each member got them
	links        []*link
	seats        []*match.Seat
	steps, calls uint64
	record       []hubwire.Frame // the pieces of the last step, as the hub got them
}

func check[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newWorld(n int) *world {
	w, r := new(world), new(roster.Roster)
	table := match.New(match.Limits{Jobs: 1, Groups: 1, JobMemory: 1 << 30, Memory: 1 << 30}, hclog.NewNullLogger())
	var private []ed25519.PrivateKey
	ranks := make([]int, n)
	for rank := range n {
		key := ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32d", rank))
		private, ranks[rank] = append(private, key), rank
		r.Parties = append(r.Parties, roster.Member{Name: fmt.Sprint(rank), Key: key.Public().(ed25519.PublicKey)})
	}
	for rank := range n {
		w.links = append(w.links, new(link))
		seat, _ := table.Join(time.Time{}, match.Federation{Names: r.Names()}, rank, hubwire.Join{Incarnation: fmt.Appendf(nil, "%16d", rank)}, w.links[rank])
		w.seats = append(w.seats, seat)
		w.handshakes = append(w.handshakes, check(NewHandshake(roster.Identity{Roster: r, Key: private[rank], Rank: rank}, "", nil, communicator.Membership{Ranks: ranks, Rank: rank})))
	}
	for _, seat := range w.seats {
		seat.Receive(time.Time{}, hubwire.Frame{Kind: hubwire.KindOpen, Body: hubwire.Ranks(ranks)})
	}
	hellos := w.step(func(rank int) hubwire.Frame {
		return hubwire.Frame{Method: hubwire.Gather, Body: hubwire.Concat(w.handshakes[rank].Hello())}
	})
	w.envelopes = w.step(func(rank int) hubwire.Frame {
		return hubwire.Frame{Method: hubwire.Route, Body: hubwire.Concat(check(w.handshakes[rank].Envelopes(hellos[rank].Body.Bytes)))}
	})
	for rank, h := range w.handshakes {
		w.keys = append(w.keys, check(h.Finish(w.envelopes[rank].Body.Bytes)))
	}
	return w
}

func own(f hubwire.Frame) hubwire.Frame {
	f.Body = hubwire.Buffer{Bytes: slices.Clone(f.Body.Bytes)}
	return f
}

func (w *world) step(piece func(rank int) hubwire.Frame) (results []hubwire.Frame) {
	w.record = nil
	for rank, seat := range w.seats {
		f := piece(rank)
		f.Kind, f.Index, f.Ack = hubwire.KindPiece, w.steps, w.steps
		w.record = append(w.record, own(f))
		seat.Receive(time.Time{}, f)
	}
	w.steps++
	for _, l := range w.links {
		results = append(results, own(l.last))
	}
	return results
}

func (w *world) begin() {
	w.calls++
	for _, k := range w.keys {
		k.Begin((&communicator.Call{Number: w.calls}).Header())
	}
}

func (w *world) masked(at Position, t communicator.Type, inputs [][]byte) []hubwire.Frame {
	return w.step(func(rank int) hubwire.Frame {
		body, tag := w.keys[rank].Mask(at, t, inputs[rank])
		return hubwire.Frame{Method: hubwire.Reduce, Type: Lane(t), Operator: communicator.Sum, Body: body, Tag: tag}
	})
}

// sum makes one call, and returns the last rank's result and the tier that gave it.
func (w *world) sum(t communicator.Type, inputs [][]byte) (out []byte, tier int, err error) {
	w.begin()
	out = make([]byte, len(inputs[0]))
	for {
		at, again := Position{Tier: tier}, 0
		for rank, result := range w.masked(at, t, inputs) {
			again, err = w.keys[rank].Unmask(at, t, result.Body.Bytes, result.Tag, out)
		}
		if again == 0 {
			return out, tier, err
		}
		tier = again
	}
}

func bytesOf[T any](values ...T) []byte { return reduce.Bytes(values) }

func tagOf(k *Keys, lane communicator.Type, lanes []byte) hubwire.Tag {
	tag, _ := k.tag(lane, lanes)
	return tag
}

// strip takes from member's piece every mask that the colluders' keys can make.
func (w *world) strip(member int, colluders ...int) []byte {
	lanes := slices.Clone(w.record[member].Body.Bytes)
	if member == 0 {
		w.keys[colluders[0]].unmask(Position{}, communicator.Int64, lanes, hubwire.Tag{})
	}
	for _, colluder := range colluders {
		for _, theirs := range w.keys[colluder].pairs {
			if slices.ContainsFunc(w.keys[member].pairs, func(p pair) bool { return bytes.Equal(p.derive("", nil), theirs.derive("", nil)) }) {
				p := piece{lane: communicator.Int64, body: lanes}
				p.applyMask(theirs.mask, Position{}, theirs.subtract)
			}
		}
	}
	return lanes[:len(lanes)-8] // without the checksum
}

func TestTheHubWithOnePartysKeysRecoversTheSumAndNoOtherInput(t *testing.T) {
	w, inputs := newWorld(4), make([][]byte, 4)
	for rank := range inputs {
		inputs[rank] = reduce.Bytes(slices.Repeat([]int64{1 << rank}, 500))
	}
	want, _, _ := w.sum(communicator.Int64, inputs)
	for colluder := range 4 {
		total, others := slices.Clone(inputs[colluder]), []int{}
		for member := range 4 {
			if member == colluder {
				continue
			}
			others = append(others, member)
			rest := w.strip(member, colluder)
			communicator.Sum.Kernel(communicator.Int64)(total, total, rest)
			lanes := slices.Sorted(slices.Values(reduce.Elements[int64](rest)))
			if slices.Contains(lanes, 1<<member) || len(slices.Compact(lanes)) != 500 {
				t.Errorf("the keys of %d tell something of the input of %d", colluder, member)
			}
		}
		if !bytes.Equal(total, want) || reduce.Elements[int64](total)[0] != 15 {
			t.Errorf("the keys of %d do not give the sum", colluder)
		}
		// The same attack does work with the keys of all the others.
		if !bytes.Equal(w.strip(colluder, others...), inputs[colluder]) {
			t.Errorf("all other keys together do not give the input of %d", colluder)
		}
	}
}

func TestPartiesThatWereShownDifferentSumsCannotSumAgain(t *testing.T) {
	w, inputs := newWorld(3), [][]byte{bytesOf[int64](1), bytesOf[int64](2), bytesOf[int64](3)}
	w.begin()
	results := w.masked(Position{}, communicator.Int64, inputs)
	// With party 0's keys, the hub can forge a result that passes party 2's check.
	lanes, tagOfOne := reduce.Elements[uint64](results[2].Body.Bytes), tagOf(w.keys[0], communicator.Int64, bytesOf[int64](1))
	lanes[0]++
	lanes[1] += 1 + tagOfOne[0]
	results[2].Tag = results[2].Tag.Add(tagOfOne)
	for rank, result := range results {
		check(w.keys[rank].Unmask(Position{}, communicator.Int64, result.Body.Bytes, result.Tag, make([]byte, 8)))
	}
	if _, _, err := w.sum(communicator.Int64, inputs); !errors.Is(err, errAltered) {
		t.Fatalf("the next sum gave %v", err)
	}
}

func TestAPartyHasAtMostSixteenMasks(t *testing.T) {
	testenv.Slow(t)
	for n, masks := range map[int]int{1: 0, 2: 1, 17: 16, 18: 16, 40: 16} {
		w := newWorld(n)
		out, _, err := w.sum(communicator.Int32, slices.Repeat([][]byte{bytesOf[int32](-3)}, n))
		if err != nil || !bytes.Equal(out, bytesOf(int32(-3*n))) || slices.ContainsFunc(w.keys, func(k *Keys) bool { return len(k.pairs) != masks }) {
			t.Errorf("%d parties: sum %v, error %v, %d masks", n, out, err, len(w.keys[0].pairs))
		}
	}
}

func TestAnIntegerSumIsExactOrAnOverflow(t *testing.T) {
	w, random := newWorld(3), rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		kind := communicator.Int8 + communicator.Type(random.IntN(8))
		bits, least := uint(8*kind.Size()), new(big.Int)
		if kind%2 == 1 {
			least.Lsh(big.NewInt(-1), bits-1)
		}
		encode := func(x *big.Int) []byte {
			return bytesOf(new(big.Int).And(x, new(big.Int).SetUint64(math.MaxUint64)).Uint64())[:kind.Size()]
		}
		var inputs [][]byte
		exact := new(big.Int)
		for range 3 {
			x := new(big.Int).SetUint64([]uint64{0, 1 << 63, math.MaxUint64, random.Uint64(), random.Uint64() >> 2}[random.IntN(5)] >> (64 - bits))
			exact.Add(exact, x.Add(x, least))
			inputs = append(inputs, encode(x))
		}
		above := new(big.Int).Sub(exact, least)
		fits := above.Sign() >= 0 && above.BitLen() <= int(bits)
		if out, _, err := w.sum(kind, inputs); fits && (err != nil || !bytes.Equal(out, encode(exact))) || !fits && !errors.Is(err, ErrOverflow) {
			t.Fatalf("%v: %v gave %v and %v, but the sum is %v", kind, inputs, out, err, exact)
		}
	}
}

// nearest finds the float of one type that is closest to an exact sum, by search
// and not by the rounding under test.
func nearest(kind communicator.Type, exact *big.Rat) float64 {
	switch kind {
	case communicator.Float64:
		x, _ := exact.Float64()
		return x
	case communicator.Float32:
		x, _ := exact.Float32()
		return float64(x)
	}
	value := func(bits int) float64 { return widen(kind, bytesOf(uint16(bits)))[0] }
	infinity, beyond := 0x7c00, 0x1p16
	if kind == communicator.BFloat16 {
		infinity, beyond = 0x7f80, 0x1p128
	}
	size, lo, hi := new(big.Rat).Abs(exact), 0, infinity
	for hi-lo > 1 {
		if mid := (lo + hi) / 2; new(big.Rat).SetFloat64(value(mid)).Cmp(size) <= 0 {
			lo = mid
		} else {
			hi = mid
		}
	}
	if side := size.Cmp(new(big.Rat).SetFloat64((value(lo) + min(value(hi), beyond)) / 2)); side > 0 || side == 0 && hi%2 == 0 {
		lo = hi
	}
	return math.Copysign(value(lo), float64(exact.Sign()))
}

func TestAFloatSumIsTheExactSumRoundedOnce(t *testing.T) {
	testenv.Slow(t)
	random, tiers := rand.New(rand.NewPCG(3, 4)), map[int]int{}
	for _, n := range []int{1, 2, 3, 5} {
		w := newWorld(n)
		for range 1500 {
			kind := communicator.Float16 + communicator.Type(random.IntN(4))
			centre, spread := []int{0, 0, -25, 40, -140, 126, -1060, 1022}[random.IntN(8)], []int{1, 12, 60}[random.IntN(3)]
			var inputs [][]byte
			exact, special := new(big.Rat), 0.0
			for range n {
				// Short mantissas make ties and cancellations common.
				x := math.Ldexp([]float64{1, 1.5, 1 + random.Float64()}[random.IntN(3)], centre+random.IntN(2*spread+1)-spread) * float64(random.IntN(3)-1)
				if random.IntN(100) == 0 {
					x = math.NaN()
				}
				input := map[communicator.Type][]byte{
					communicator.Float64: bytesOf(x), communicator.Float32: bytesOf(narrow(x)),
					communicator.Float16: bytesOf(float16.Fromfloat32(narrow(x))), communicator.BFloat16: bytesOf(narrow(x))[2:],
				}[kind]
				x = widen(kind, input)[0]
				if math.IsNaN(x) || math.IsInf(x, 0) {
					special += x
				} else {
					exact.Add(exact, new(big.Rat).SetFloat64(x))
				}
				inputs = append(inputs, input)
			}
			want := special
			if special == 0 {
				want = nearest(kind, exact)
			}
			out, tier, err := w.sum(kind, inputs)
			if got := widen(kind, out); err != nil || slices.Compare(got, []float64{want}) != 0 {
				t.Fatalf("%v: %v gave %v and %v at tier %d, want %v", kind, widen(kind, slices.Concat(inputs...)), got, err, tier, want)
			}
			tiers[tier]++
		}
	}
	if min(tiers[0], tiers[1], tiers[2]) < 300 {
		t.Errorf("the tiers were used %v times", tiers)
	}
}

func TestAPartyThatAsksForWiderLanesDoesNotExposeTheOthers(t *testing.T) {
	w := newWorld(2)
	w.begin()
	result := w.masked(Position{}, communicator.Float64, [][]byte{bytesOf(0.0, 0.0), bytesOf(0.0, 1e300)})[0]
	w.keys[0].unmask(Position{}, communicator.Int64, result.Body.Bytes, result.Tag)
	if lanes, _ := splitRequests(result.Body.Bytes); slices.Contains(reduce.Elements[int64](lanes), 0) {
		t.Errorf("the abandoned sum reads %v", lanes)
	}
}

func TestTheTagOfAnAbandonedSumDoesNotShowWhichLanesWrapped(t *testing.T) {
	w := newWorld(2)
	w.begin()
	result, k := w.masked(Position{}, communicator.Float64, [][]byte{bytesOf(0.1), bytesOf(1e300)})[0], w.keys[0]
	tag := k.unmask(Position{}, communicator.Int64, result.Body.Bytes, result.Tag)
	lanes, _ := splitRequests(result.Body.Bytes)
	// A true tag would be off by 2^64 times the multipliers of those lanes.
	if off := tag.Sub(tagOf(k, communicator.Int64, lanes)); off[0] == 0 {
		t.Errorf("the tag is off by %v", off)
	}
}

func TestAnAlteredSumPassesForAnOverflowOnlyWhereLanesCanOverflow(t *testing.T) {
	w := newWorld(3)
	for _, c := range []struct {
		kind  communicator.Type
		bytes int
		want  error
	}{
		{communicator.Int64, 8, ErrOverflow}, {communicator.Int64, 0, errAltered},
		{communicator.Uint8, 8, errAltered}, {communicator.Float64, 8, errAltered},
	} {
		w.begin()
		data := make([]byte, c.bytes)
		result := w.masked(Position{}, c.kind, [][]byte{data, data, data})[0]
		if _, err := w.keys[0].Unmask(Position{}, c.kind, result.Body.Bytes, result.Tag.Add(hubwire.Tag{0, 1}), data); !errors.Is(err, c.want) {
			t.Errorf("%d bytes of %v: got %v", c.bytes, c.kind, err)
		}
	}
}

// The hub hears which error each member got. If that told it a bit of a multiplier,
// 63 members would give it all that it needs to deceive the 64th.
func TestTheKindOfErrorDoesNotDependOnTheSecret(t *testing.T) {
	testenv.Slow(t)
	const members = 64
	random := rand.New(rand.NewPCG(3, 4))
	w := newWorld(members)
	inputs := slices.Repeat([][]byte{bytesOf[int64](1)}, members)
	w.begin()
	results := w.masked(Position{}, communicator.Int64, inputs)
	multiplier := tagOf(w.keys[0], communicator.Int64, bytesOf[int64](1))[0]
	for bit := 1; bit < members; bit++ {
		// The guess is right in its lowest bits, which is all that the shift leaves, or else wrong in the highest of them.
		for _, guess := range []uint64{multiplier, multiplier ^ 1<<bit} {
			for _, want := range []error{ErrOverflow, errAltered} {
				change, tagChange := uint64(1)<<(63-bit), guess<<(63-bit)
				body := slices.Clone(results[bit].Body.Bytes)
				lanes := reduce.Elements[uint64](body)
				lanes[0] += change
				lanes[1] += change + tagChange
				if errors.Is(want, errAltered) {
					lanes[1] += 1 + random.Uint64N(1<<63)
				}
				tag := results[bit].Tag.Add(hubwire.Tag{tagChange, random.Uint64()})
				if _, err := w.keys[bit].Unmask(Position{}, communicator.Int64, body, tag, make([]byte, 8)); !errors.Is(err, want) {
					t.Fatalf("bit %d, with a guess that is right: %v; got %v, want %v", bit, guess == multiplier, err, want)
				}
			}
		}
	}
}

func TestTheHandshakeBindsTheListOfParties(t *testing.T) {
	_, key, _ := ed25519.GenerateKey(nil)
	member := roster.Member{Key: key.Public().(ed25519.PublicKey)}
	r := &roster.Roster{Parties: slices.Repeat([]roster.Member{member}, 4)}
	// The two share a key, a session and a group, and differ only in whom they take for the third party.
	var handshakes []*Handshake
	var hellos []byte
	for rank, selection := range [][]int{{0, 1, 2}, {0, 1, 3}} {
		id := roster.Identity{Roster: r, Key: key, Rank: rank, Selection: selection}
		handshakes = append(handshakes, check(NewHandshake(id, "job", nil, communicator.Membership{Rank: rank, Ranks: []int{0, 1}})))
		hellos = append(hellos, handshakes[rank].Hello()...)
	}
	if _, err := handshakes[0].Envelopes(hellos); err == nil {
		t.Error("a hello for another list was accepted")
	}
}

func TestAPositionPastItsNonceIsNeverMasked(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("an offset of 16 MiB got the mask of offset 0")
		}
	}()
	w := newWorld(2)
	w.begin()
	w.keys[0].Mask(Position{Offset: 1 << 24}, communicator.Int64, bytesOf[int64](1))
}

// BenchmarkMask shows that one party's work stops growing at 17 parties.
func BenchmarkMask(b *testing.B) {
	for _, n := range []int{2, 4, 17, 64, 256} {
		b.Run(fmt.Sprint("parties=", n), func(b *testing.B) {
			w, data := newWorld(n), make([]byte, 64<<10)
			w.begin()
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				body, _ := w.keys[n-1].Mask(Position{}, communicator.Int64, data)
				body.Free()
			}
		})
	}
}
