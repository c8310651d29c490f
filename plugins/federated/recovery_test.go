package federated_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func TestACallCompletesOnceWhereverItsLinkIsCut(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	comms, relays := joinRelayed(t, start(t, 3), wanlink.Link{})
	for _, direction := range []wanlink.Direction{wanlink.Up, wanlink.Down} {
		for _, at := range []int64{0, 50, 70_000, 1_300_000} {
			before := relays[1].Counts().Connections
			relays[1].After(direction, at, relays[1].Cut)
			sumAll(t, comms, 200_000)
			if relays[1].Counts().Connections == before {
				t.Fatalf("the link was not cut at byte %d", at)
			}
		}
	}
	must(t, closeAll(comms))
}

func TestARestartedHubGivesTheResultToThePartyThatMissedIt(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"call again", "close"} {
		t.Run("while the others "+next, func(t *testing.T) {
			s, ctx := newServer(t, 3, hub.Limits{}), bounded(t)
			comms, relays := joinRelayed(t, s.Files, wanlink.Link{})
			relays[2].After(wanlink.Down, 1000, relays[2].Drop)
			rest := func(c *communicator.Comm) error {
				if next == "close" {
					return c.Close()
				}
				return errors.Join(sum(ctx, c, 5000, 2), c.Close())
			}
			late := background(func() error { return errors.Join(sum(ctx, comms[2], 5000, 1), rest(comms[2])) })
			must(t, each(comms[:2], func(c *communicator.Comm) error { return sum(ctx, c, 5000, 1) }))
			s.stop()
			early := background(func() error { return each(comms[:2], rest) })
			s.restart()
			relays[2].Cut()
			must(t, errors.Join(late(), early()))
		})
	}
}

func TestAPartyThatHasFinishedStaysUntilTheOthersHaveTheLastResult(t *testing.T) {
	t.Parallel()
	s, ctx := newServer(t, 2, hub.Limits{}), bounded(t)
	comms, relays := joinRelayed(t, s.Files, wanlink.Link{})
	relays[1].After(wanlink.Down, 1000, relays[1].Drop)
	late := background(func() error { return sum(ctx, comms[1], 5000, 1) })
	must(t, sum(ctx, comms[0], 5000, 1))
	closed := background(comms[0].Close)
	time.Sleep(4 * time.Second) // longer than Close waits before it says why
	s.restart()
	relays[1].Cut()
	must(t, errors.Join(late(), closed()))
}

func TestARestartedHubDoesNotWaitForAPartyThatHadLeft(t *testing.T) {
	t.Parallel()
	s, ctx := newServer(t, 3, hub.Limits{}), bounded(t)
	comms, pair := join(t, s.Files), make([]*communicator.Comm, 2)
	must(t, comms[2].Close())
	must(t, each(comms[:2], func(c *communicator.Comm) (err error) {
		pair[c.Rank()], err = c.Group(ctx, "pair", []int{0, 1})
		return err
	}))
	s.restart()
	sumAll(t, pair, 10)
	must(t, closeAll(comms))
	if got := s.hub.Status(); got.JobsFinished != 1 {
		t.Errorf("the hub ended as %+v", got)
	}
}

// busy makes every kind of traffic at once, and checks all that it gets.
func busy(ctx context.Context, c *communicator.Comm, round int) error {
	next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	message := func(from int) []byte { return bytes.Repeat([]byte{byte(from), byte(round), 7}, 1+round*round%9*20_000) }
	steps := []func() error{
		func() error { return communicator.Send(ctx, c, message(c.Rank()), next, 0) },
		func() error {
			buf := make([]byte, 1<<20)
			n, err := communicator.Receive(ctx, c, buf, previous, 0)
			if err == nil && !bytes.Equal(buf[:n], message(previous)) {
				return errWrong
			}
			return err
		},
		func() error {
			g, err := c.Group(ctx, "round", []int{2, 0, 1})
			if err != nil {
				return err
			}
			floats := []float64{1, math.Ldexp(1, -300*(round%3))} // two rounds in three are summed again
			if err := communicator.Allreduce(ctx, g, floats, communicator.Sum); err != nil {
				return err
			}
			if floats[0] != 3 || floats[1] != math.Ldexp(3, -300*(round%3)) {
				return errWrong
			}
			return g.Close()
		},
		func() error { return sum(ctx, c, 1+round%4*10_000, round) },
	}
	return commtest.Each(len(steps), func(i int) error { return steps[i]() })
}

func TestGroupsAndMessagesSurviveRandomCutsAndRestarts(t *testing.T) {
	t.Parallel()
	for seed, mode := range []string{"on", "off"} {
		t.Run("masks "+mode, func(t *testing.T) {
			s, ctx, random := newServer(t, 3, hub.Limits{}), bounded(t), rand.New(rand.NewPCG(uint64(seed), 1))
			comms, relays := joinRelayed(t, s.Files, wanlink.Link{RoundTrip: 2 * time.Millisecond}, "secure_aggregation", mode)
			for round := range 12 {
				wait := background(func() error { return each(comms, func(c *communicator.Comm) error { return busy(ctx, c, round) }) })
				for range 2 {
					time.Sleep(time.Duration(random.IntN(25_000)) * time.Microsecond)
					if victim := random.IntN(5); victim < 3 {
						relays[victim].Cut()
					} else {
						s.restart()
					}
				}
				if err := wait(); err != nil {
					t.Fatalf("round %d: %v", round, err)
				}
			}
			must(t, closeAll(comms))
		})
	}
}

func TestAPartyOrAHubThatStaysAwayIsNamedAfterTheGracePeriod(t *testing.T) {
	t.Parallel()
	ctx := bounded(t)
	comms, relays := joinRelayed(t, newServer(t, 3, hub.Limits{Grace: time.Second}).Files, wanlink.Link{})
	relays[1].Close()
	_ = each(comms, func(c *communicator.Comm) error {
		words := "party-1 (rank 1) was lost: it has had no link to the hub for 1s"
		if c.Rank() == 1 {
			words = "the hub was lost: no link for 1s"
		}
		want(t, sum(ctx, c, 1, 0), communicator.ErrPeerLost, words)
		return nil
	})
}

func TestCloseReportsAMessageThatNeverReachedTheHub(t *testing.T) {
	t.Parallel()
	comms, relays := joinRelayed(t, newServer(t, 2, hub.Limits{Grace: 2 * time.Second}).Files, wanlink.Link{})
	relays[0].Close()
	must(t, communicator.Send(bounded(t), comms[0], []byte{1}, 1, 0))
	want(t, comms[0].Close(), communicator.ErrPeerLost, "the last messages to party-1 (rank 1) may not have arrived")
}

func TestAnotherPartysTextStaysOnOneLine(t *testing.T) {
	t.Parallel()
	comms := join(t, start(t, 2))
	comms[1].Abort(errors.New("cannot read a\nfedcomm: b.csv"))
	want(t, sum(bounded(t), comms[0], 1, 0), communicator.ErrAborted, "cannot read a fedcomm: b.csv")
}

func TestTheHostReportsAPluginThatDies(t *testing.T) {
	t.Parallel()
	ctx := bounded(t) // far shorter than the grace period
	comms, _ := joinRelayed(t, start(t, 2), wanlink.Link{}, "in_process", "off")
	must(t, syscall.Kill(comms[1].Info().Process, syscall.SIGKILL))
	want(t, sum(ctx, comms[0], 1, 0), communicator.ErrPeerLost, "party-1 (rank 1) was lost: its plugin process died")
}

func TestAPartyThatStartsAgainEndsItsOldJobAndJoinsTheNext(t *testing.T) {
	t.Parallel()
	f, ctx := startWith(t, 2, hub.Options{}), bounded(t)
	comms, relays := joinRelayed(t, f.Files, wanlink.Link{})
	relays[1].Close()
	eventually(t, "the hub has seen the link end", func() bool { return !f.Hub.Status().Jobs[0].Parties[1].Connected })
	must(t, commtest.Each(2, func(rank int) error {
		if rank == 0 {
			want(t, sum(ctx, comms[0], 1, 0), communicator.ErrPeerLost, "party-1 (rank 1) was lost: it has been started again")
		}
		c, err := connect(ctx, f.Files, rank, nil)
		if err != nil {
			return err
		}
		return errors.Join(sum(ctx, c, 1, 0), c.Close())
	}))
	comms[1].Abort(errors.New("it has been replaced"))
}

func TestACallOfOneWindowIsSentWithoutWaitingForAResult(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	f, ctx := startWith(t, 2, hub.Options{}), bounded(t)
	comms, _ := joinRelayed(t, f.Files, wanlink.Link{RoundTrip: 100 * time.Millisecond})
	const size = 20 << 20 // more than 1 Gbit/s carries in that round trip
	first := background(func() error { return sum(ctx, comms[0], size/8, 0) })
	eventually(t, fmt.Sprint("the hub has all ", size, " bytes of one party"), func() bool {
		return f.Hub.Status().Jobs[0].Parties[0].BytesReceived >= size
	})
	must(t, errors.Join(sum(ctx, comms[1], size/8, 0), first()))
}
