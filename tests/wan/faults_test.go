package wan

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
)

var (
	wanted    = flag.Int("faults", 60, "run jobs until they have met this many faults")
	firstSeed = flag.Uint64("seed", 1, "the first job's seed; each further job takes the next")
	atOnce    = flag.Int("jobs", 2, "jobs at once")
	slow      = flag.Bool("slow", false, "add silent links, which take up to 30 s to notice, and outages of up to a minute")
)

// A phase is what the bytes that a fault falls on were for.
type phase int

const (
	handshake phase = iota // TLS and the join, on any link; on a party's first, the key exchange too
	upload                 // a party's share of a call
	result                 // a result, which is kept from one party while the others get it
	closing                // anything else, once some party has written its model
	phases
)

type kind int

const (
	cut     kind = iota // the link is reset
	stall               // the link stands still for a while, and may then be reset
	kill                // the hub gets SIGKILL, and is started again
	silence             // the link goes dead, and nobody is told
	outage              // the link is reset, and stays down for 5 to 60 s
	kinds
)

var (
	phaseNames = [phases]string{"handshake", "upload", "partly delivered result", "close"}
	kindNames  = [kinds]string{"cut", "stall", "hub kill", "silent link", "outage"}
	// usual is how many faults a job meets in each phase, on average. Every fault
	// brings more handshakes and lengthens the close, so those end up with more.
	usual = [phases]float64{1, 3, 3, 2.5}
)

const (
	joinBytes    = 2400 // up, on each link: TLS and the join
	keyBytes     = 6500 // up, from each party in all: those and the key exchange, at most
	frameBytes   = 128  // less than this is HTTP/2's own traffic
	mostPerPhase = 6    // so that every job ends
)

// storm strikes one job. The seed fixes its choices, but not the processes' timing.
type storm struct {
	*job
	odds [phases]float64 // that one delivery is struck

	mu      sync.Mutex
	random  *rand.Rand
	seen    [phases]int
	struck  [phases][kinds]int
	planned [phases]int
}

func newStorm(t *testing.T, s *study, seed uint64, odds [phases]float64) *storm {
	w := &storm{odds: odds, random: rand.New(rand.NewPCG(seed, 0))}
	job := s.newJob(t, func(rank int) wanlink.Link {
		return wanlink.Link{
			// Unequal delays let some parties finish while others wait for the last result.
			RoundTrip: time.Duration(w.random.IntN(3)) * 8 * time.Millisecond,
			Watch:     func(d wanlink.Direction, n int, sent int64) { w.watch(rank, d, n, sent) },
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.job = job
	return w
}

func (w *storm) phaseOf(rank int, d wanlink.Direction, n int, sent int64) (phase, bool) {
	var coming int64
	if d == wanlink.Up {
		coming = int64(n)
	}
	if sent+coming < joinBytes || w.relays[rank].Counts().Up+coming < keyBytes {
		return handshake, true
	}
	for rank := range parties {
		if _, err := os.Stat(w.modelFile(rank)); err == nil {
			return closing, n >= frameBytes
		}
	}
	if d == wanlink.Up {
		return upload, n >= frameBytes
	}
	return result, n >= frameBytes
}

// watch decides whether to strike at one of the n bytes that are about to be delivered.
func (w *storm) watch(rank int, d wanlink.Direction, n int, sent int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, ok := w.phaseOf(rank, d, n, sent)
	if !ok {
		return
	}
	w.seen[p]++
	if w.planned[p] == mostPerPhase || w.random.Float64() >= w.odds[p] {
		return
	}
	w.planned[p]++
	k := kind(w.random.IntN(int(silence)))
	if w.random.IntN(10) == 0 && *slow {
		k = []kind{silence, outage}[w.random.IntN(2)]
	}
	random := rand.New(rand.NewPCG(w.random.Uint64(), 0))
	w.relays[rank].After(d, random.Int64N(int64(n)), func() { w.strike(rank, p, k, random) })
}

func (w *storm) strike(rank int, p phase, k kind, random *rand.Rand) {
	w.mu.Lock()
	w.struck[p][k]++
	w.mu.Unlock()
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	if p == result {
		time.Sleep(30 * time.Millisecond) // longer than any link's delay
	}
	fmt.Fprintf(w.log, "FAULT: %s at party %d, in %s\n", kindNames[k], rank, phaseNames[p])
	switch link := w.relays[rank]; k {
	case cut:
		link.Cut()
	case silence:
		link.Drop()
	case outage:
		link.Outage(5*time.Second + time.Duration(random.Int64N(int64(55*time.Second))))
	case stall:
		link.Stall()
		pause(time.Second)
		if random.IntN(2) == 0 {
			link.Cut()
		}
		link.Resume()
	default:
		w.hubLock.Lock()
		defer w.hubLock.Unlock()
		w.killHub()
		// What the hub had yet to send dies with it.
		for _, other := range w.relays {
			if other == link || random.IntN(2) == 0 {
				other.Cut()
			}
		}
		pause(300 * time.Millisecond)
		if err := w.startHub(); err != nil {
			w.t.Error(err)
		}
	}
}

func TestFaultsAtRandomMomentsNeverChangeTheModel(t *testing.T) {
	t.Parallel()
	s := newStudy(t)
	// A restarted hub waits this long for parties that left just before, and so does one that has yet to leave.
	s.grace = map[bool]string{false: "20s", true: "3m"}[*slow]
	calm := newStorm(t, s, 0, [phases]float64{})
	clean := calm.train()
	var odds [phases]float64
	calm.mu.Lock()
	for p, seen := range calm.seen {
		odds[p] = usual[p] / float64(max(1, seen))
	}
	calm.mu.Unlock()

	var mu sync.Mutex
	var counts [phases][kinds]int
	var all sync.WaitGroup
	total, jobs := 0, uint64(0)
	enough := func() bool {
		for _, row := range counts {
			if row == [kinds]int{} {
				return total >= *wanted+200
			}
		}
		return total >= *wanted
	}
	for range *atOnce {
		all.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for !enough() && !t.Failed() {
				seed := *firstSeed + jobs
				jobs++
				mu.Unlock()
				var w *storm
				t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
					w = newStorm(t, s, seed, odds)
					w.expect(clean, "COMMUNICATOR_SECURE_AGGREGATION="+map[bool]string{false: "on", true: "off"}[seed%5 == 0])
				})
				mu.Lock()
				if w == nil {
					return // -run left it out
				}
				for p, row := range w.struck {
					for k, n := range row {
						counts[p][k], total = counts[p][k]+n, total+n
					}
				}
			}
		})
	}
	all.Wait()

	table := "| Phase | " + strings.Join(kindNames[:], " | ") + " |\n"
	for p, row := range counts {
		table += fmt.Sprintf("| %s | %d | %d | %d | %d | %d |\n", phaseNames[p], row[cut], row[stall], row[kill], row[silence], row[outage])
		if row == [kinds]int{} {
			t.Errorf("no fault fell in the phase %q", phaseNames[p])
		}
	}
	t.Logf("%d faults in %d jobs\n%s", total, jobs, table)
}
