package tcp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// open joins all ranks, which are closed when the test ends.
func (j *job) open(t *testing.T) []*communicator.Comm {
	t.Helper()
	comms := make([]*communicator.Comm, j.size)
	t.Cleanup(func() {
		_ = commtest.Each(j.size, func(rank int) error {
			if comms[rank] == nil {
				return nil
			}
			return comms[rank].Close() // the tests break jobs on purpose
		})
	})
	if err := commtest.Each(j.size, func(rank int) (err error) {
		comms[rank], err = j.join(t.Context(), rank)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return comms
}

func signal(t *testing.T, c *communicator.Comm, signal syscall.Signal) {
	if err := syscall.Kill(c.Info().Process, signal); err != nil {
		t.Error(err)
	}
}

func blames(err error, code communicator.Code, rank int) error {
	if e, ok := errors.AsType[*communicator.Error](err); ok && e.Rank != rank {
		return fmt.Errorf("rank %d is blamed, want rank %d: %w", e.Rank, rank, err)
	}
	return expect(err, code, fmt.Sprint("rank ", rank))
}

// reduceUntilFailure keeps the links full, so that a fault falls inside a call.
func reduceUntilFailure(ctx context.Context, c *communicator.Comm) error {
	for buf := make([]int64, 1<<18); ; {
		if err := communicator.Allreduce(ctx, c, buf, communicator.Sum); err != nil {
			return err
		}
	}
}

func TestARankKilledInTheMiddleOfACallIsTheCauseForAll(t *testing.T) {
	for _, c := range []struct {
		size, victim int
		sharedMemory string
	}{{4, 2, "on"}, {4, 2, "off"}, {5, 0, "off"}, {5, 4, "on"}} {
		comms := newJob(t, c.size, settings{"shared_memory": c.sharedMemory}).open(t)
		const delay = 200 * time.Millisecond
		time.AfterFunc(delay, func() { signal(t, comms[c.victim], syscall.SIGKILL) })
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second) // keepalives would take 30 s
		err := commtest.Each(c.size, func(rank int) error {
			err := reduceUntilFailure(ctx, comms[rank])
			_ = comms[rank].Close() // its links close too, and must not draw the blame
			if rank == c.victim {
				return expect(err, communicator.ErrPluginDied)
			}
			return blames(err, communicator.ErrPeerLost, c.victim)
		})
		cancel()
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestADeathIsNoticedAfterRankZeroHasLeft(t *testing.T) {
	t.Parallel()
	j := newJob(t, 5, nil)
	comms := j.open(t)
	// So far rank 1 has links to rank 0 alone, and no rank waits for it.
	if err := comms[0].Close(); err != nil {
		t.Fatal(err)
	}
	for began := time.Now(); strings.Count(j.log.String(), "lowest rank that remains: peer=1") < 3; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("ranks 2 to 4 have not all linked to rank 1:\n%s", &j.log)
		}
	}
	signal(t, comms[1], syscall.SIGKILL)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	err := commtest.Each(3, func(i int) error {
		_, err := communicator.Receive(ctx, comms[2+i], []byte{0}, 2+(i+1)%3, 0)
		return blames(err, communicator.ErrPeerLost, 1)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestARankThatLeftIsNotTakenForLost(t *testing.T) {
	comms := newJob(t, 5, nil).open(t)
	if err := comms[1].Close(); err != nil {
		t.Fatal(err)
	}
	// Rank 4 has no link to rank 1, and finds its port closed.
	_, err := comms[4].Group(t.Context(), "too late", []int{1, 4})
	if err := blames(err, communicator.ErrPeerLeft, 1); err != nil {
		t.Fatal(err)
	}
	if err := communicator.Send(t.Context(), comms[4], []byte{1}, 3, 0); err != nil {
		t.Fatal(err)
	}
}

func TestAFrozenRankIsNamedAndCannotBeReplaced(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	j := newJob(t, 5, settings{"timeout": "4s"})
	comms := j.open(t)
	signal(t, comms[1], syscall.SIGSTOP)
	defer func() { _ = syscall.Kill(comms[1].Info().Process, syscall.SIGCONT) }()
	j.refused(t, []int{1}, communicator.ErrInvalid, "rank 1 has already joined", "restart all ranks")
	// Rank 4 waits for rank 3 or 2, which wait for rank 0, which waits for rank 1.
	err := commtest.Each(j.size, func(rank int) error {
		if rank == 1 {
			return nil
		}
		return blames(sum(t.Context(), comms[rank]), communicator.ErrTimeout, 1)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestACutLinkFailsTheJobThoughBothEndsLive(t *testing.T) {
	t.Parallel()
	j := newJob(t, 2, settings{"shared_memory": "off"})
	target := testenv.FreeAddress(t, "127.0.0.1")
	j.own[1] = settings{"listen": target, "advertise": serve(t, func(conn net.Conn) {
		if far, err := net.Dial("tcp", target); err == nil {
			defer far.Close()
			go func() { _, _ = io.Copy(conn, far) }()
			_, _ = io.CopyN(far, conn, 3<<20)
		}
	})}
	comms := j.open(t)
	err := commtest.Each(j.size, func(rank int) error {
		return expect(reduceUntilFailure(t.Context(), comms[rank]), communicator.ErrPeerLost, "lost its link", "rank 0", "rank 1")
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestASenderIsHeldBackUntilItsMessagesAreReceived(t *testing.T) {
	comms := newJob(t, 2, settings{"in_process": "on"}).open(t)
	message, sent := make([]byte, 100<<10), 0
	for ; sent < 1000; sent++ {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		err := communicator.Send(ctx, comms[0], message, 1, 0)
		cancel()
		if err != nil {
			break
		}
	}
	if sent > 30 {
		t.Fatalf("%d messages of 100 KiB wait at the receiver", sent)
	}
	for range sent + 1 {
		if _, err := communicator.Receive(t.Context(), comms[1], message, 0, 0); err != nil {
			t.Fatal(err)
		}
		if err := communicator.Send(t.Context(), comms[0], message, 1, 0); err != nil {
			t.Fatal(err)
		}
	}
}
