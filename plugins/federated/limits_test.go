package federated_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func TestRostersAndJobsOnOneHubAreApartAndAReloadTouchesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	s, ctx := newServer(t, 3, hub.Limits{}), bounded(t)
	// Two of the parties are also a federation of their own.
	pair := edited(t, s.Files, func(r *roster.Roster) { r.Parties = r.Parties[1:] })
	pair.Keys, s.options.Rosters = s.Keys[1:], []string{s.Roster, pair.Roster}
	s.restart()
	jobs := [][]*communicator.Comm{join(t, s.Files), join(t, s.Files, "job", "second"), join(t, pair), join(t, s.Files, "job", "doomed")}
	jobs[3][0].Abort(errors.New("only this one"))
	var waits []func() error
	for seed, comms := range jobs[:3] {
		waits = append(waits, background(func() error {
			return each(comms, func(c *communicator.Comm) error { return sum(ctx, c, 50_000, seed) })
		}))
	}
	for _, wait := range waits {
		must(t, wait())
	}

	reversed := edited(t, pair, func(r *roster.Roster) { slices.Reverse(r.Parties) })
	must(t, os.WriteFile(pair.Roster, []byte("{"), 0o600))
	want(t, s.hub.Reload(), nil, filepath.Base(pair.Roster), "damaged")
	sumAll(t, jobs[2], 3)

	must(t, errors.Join(os.Link(reversed.Roster, pair.Roster+".new"), os.Rename(pair.Roster+".new", pair.Roster), s.hub.Reload()))
	want(t, sum(ctx, jobs[2][0], 1, 0), communicator.ErrAborted, "withdrew the roster")
	sumAll(t, jobs[0], 3)
	sumAll(t, join(t, reversed), 3)
}

func TestLimitsOnJobsAndGroupsGiveAClearRefusal(t *testing.T) {
	t.Parallel()
	f, ctx := startWith(t, 1, hub.Options{Limits: hub.Limits{Jobs: 2, Groups: 3}}).Files, bounded(t)
	first, second := join(t, f, "job", "1")[0], join(t, f, "job", "2")[0]
	_, err := connect(ctx, f, 0, nil, "job", "3")
	want(t, err, nil, "already runs 2 jobs", "--max-jobs")

	// Closed groups do not count.
	for range 10 {
		g, err := first.Group(ctx, "again", []int{0})
		must(t, err)
		must(t, g.Close())
	}
	for err = nil; err == nil; {
		_, err = second.Group(ctx, "more", []int{0})
	}
	want(t, err, nil, "limit of 3", "--max-groups")
	must(t, sum(ctx, first, 1, 0))
	sumAll(t, join(t, f, "job", "3"), 1)
}

func TestOneKeyHoldsOnlySoManyConnections(t *testing.T) {
	t.Parallel()
	log, ctx := new(logbook), bounded(t)
	f := startWith(t, 2, hub.Options{Limits: hub.Limits{Jobs: 1}, Logger: log.logger()})
	dial := func(rank int) (*hubwire.Link, error) {
		id, err := roster.LoadIdentity(f.Roster, f.Keys[rank])
		must(t, err)
		link, err := hubwire.Dial(ctx, f.Address, id)
		if err == nil {
			t.Cleanup(link.Close)
		}
		return link, err
	}
	first, err := dial(0)
	must(t, err)
	for n := 0; n < 100 && err == nil; n++ {
		_, err = dial(0)
	}
	if !strings.Contains(log.String(), "its key already holds 20 connections") {
		t.Errorf("dialling ended with %v, and the hub logged:\n%s", err, log)
	}
	_, err = dial(1)
	must(t, err)
	first.Close()
	eventually(t, "there is room again", func() bool {
		_, err := dial(0)
		return err == nil
	})
}

func TestCreditsKeepLargeCallsWithinASmallMemoryLimit(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	f, ctx := startWith(t, 4, hub.Options{Limits: hub.Limits{JobMemory: 16 << 20}}).Files, bounded(t)
	// On this link each party would keep 32 MiB in flight, and floats are held until their turn.
	comms, _ := joinRelayed(t, f, wanlink.Link{RoundTrip: 70 * time.Millisecond}, "secure_aggregation", "off")
	must(t, each(comms, func(c *communicator.Comm) error {
		if c.Rank() == 0 {
			time.Sleep(time.Second)
		}
		buf := slices.Repeat([]float64{1}, 1<<20)
		return verdict(communicator.Allreduce(ctx, c, buf, communicator.Sum), buf, 4)
	}))
}

// rogue starts a job whose parties are bare links, and opens its world.
func rogue(t *testing.T, f localhub.Files, job string) (links []*hubwire.Greeting) {
	for rank, key := range f.Keys {
		id, err := roster.LoadIdentity(f.Roster, key)
		must(t, err)
		incarnation := fmt.Appendf(nil, "%16d", rank)
		link, err := hubwire.Greet(bounded(t), f.Address, id, hubwire.Join{Purpose: hubwire.ToWork, Roster: id.Roster.Fingerprint(), Job: job, Incarnation: incarnation})
		must(t, err)
		t.Cleanup(link.Close)
		links = append(links, link)
	}
	links[0].Post(hubwire.Frame{Kind: hubwire.KindOpen, Body: hubwire.Ranks([]int{0, 1})})
	return links
}

// fate reads a link until its job fails, or it ends.
func fate(link *hubwire.Greeting) error {
	for {
		if f, err := link.Receive(); err != nil {
			return err
		} else if f.Kind == hubwire.KindFail {
			return hubwire.ReadCause(f.Body.Bytes, 2).Err()
		}
	}
}

func TestAPartyThatFloodsOrBabblesEndsOnlyItsOwnJob(t *testing.T) {
	t.Parallel()
	f := startWith(t, 2, hub.Options{Limits: hub.Limits{JobMemory: 16 << 20}})
	sound := join(t, f.Files)
	megabyte := hubwire.Buffer{Bytes: make([]byte, 1<<20)}
	for name, frame := range map[string]hubwire.Frame{
		"pieces":   {Kind: hubwire.KindPiece, Method: hubwire.Gather, Body: megabyte},
		"messages": {Kind: hubwire.KindMessage, Peer: 1, Body: megabyte},
	} {
		links := rogue(t, f.Files, name)
		for frame.Index = range uint64(20) {
			links[0].Post(frame)
		}
		sumAll(t, sound, 100_000)
		want(t, fate(links[1]), nil, "party-0 (rank 0) took the job past the 16 MiB", "--max-job-memory")
	}

	links := rogue(t, f.Files, "too large")
	links[0].Post(hubwire.Frame{Kind: hubwire.KindPiece, Method: hubwire.Gather, Body: hubwire.Buffer{Bytes: make([]byte, hubwire.MaxBody+1)}})
	want(t, fate(links[0]), nil)
	links[1].Post(hubwire.Frame{Kind: 200})
	want(t, fate(links[1]), nil, "party-1 (rank 1) sent the hub a frame of kind 200")

	must(t, closeAll(sound))
	eventually(t, "the hub holds nothing", func() bool { return f.Hub.Status().BytesHeld == 0 })
}

func TestAPartyOfAnotherVersionIsToldSo(t *testing.T) {
	t.Parallel()
	f := start(t, 2)
	id, err := roster.LoadIdentity(f.Roster, f.Keys[0])
	must(t, err)
	link, err := hubwire.Dial(bounded(t), f.Address, id)
	must(t, err)
	defer link.Close()
	link.Post(hubwire.Frame{Kind: hubwire.KindJoin, Index: 99})
	want(t, fate(&hubwire.Greeting{Link: link}), communicator.ErrUnsupported, "version 3", "version 99")
}

func TestIdleAndBabblingStrangersCannotLockThePartiesOut(t *testing.T) {
	t.Parallel()
	f := startWith(t, 2, hub.Options{Limits: hub.Limits{Unauthenticated: 8}}).Files
	closed := make(chan struct{}, 30)
	for i := range cap(closed) {
		stranger, err := net.Dial("tcp", f.Address)
		must(t, err)
		defer stranger.Close()
		if i < 5 {
			_, _ = io.CopyN(stranger, rand.NewChaCha8([32]byte{byte(i)}), 1000)
		}
		go func() {
			_, _ = io.Copy(io.Discard, stranger)
			closed <- struct{}{}
		}()
	}
	// The hub would drop them all after 15 s in any case.
	deadline := time.After(12 * time.Second)
	for range cap(closed) - 8 {
		select {
		case <-closed:
		case <-deadline:
			t.Fatal("the hub keeps more than 8 strangers")
		}
	}
	sumAll(t, join(t, f), 3)
}
