package communicator_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
)

func Example() {
	// A program gets its one rank from factory.New.
	world := commtest.Memory(3)
	err := commtest.Each(3, func(rank int) error {
		comm := world[rank]
		defer comm.Close()
		histogram := []float64{1, float64(rank)}
		err := communicator.Allreduce(context.Background(), comm, histogram, communicator.Sum)
		if rank == 0 {
			fmt.Println(histogram)
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// [3 3]
	// <nil>
}

func pair(t *testing.T, timeout time.Duration) (first, second *communicator.Comm) {
	members, err := commtest.ConnectMemory(t.Context(), 2, communicator.Options{Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = commtest.Each(2, func(rank int) error { return members[rank].Comm.Close() })
	})
	return members[0].Comm, members[1].Comm
}

func TestBadArgumentsSayWhatToGive(t *testing.T) {
	ctx, buf := t.Context(), make([]int32, 5)
	for want, call := range map[string]func(c *communicator.Comm) error{
		"size it to hold every rank's block": func(c *communicator.Comm) error { return communicator.Allgather(ctx, c, buf) },
		"got 1 counts for 2 ranks":           func(c *communicator.Comm) error { return communicator.Allgatherv(ctx, c, buf, []int{5}) },
		"counts[0] is -1":                    func(c *communicator.Comm) error { return communicator.Allgatherv(ctx, c, buf, []int{-1, 6}) },
		"root -1":                            func(c *communicator.Comm) error { return communicator.Broadcast(ctx, c, buf, -1) },
		"not a whole number of int32": func(c *communicator.Comm) error {
			return c.Do(ctx, communicator.Call{Kind: communicator.KindBroadcast, Type: communicator.Int32}, make([]byte, 5))
		},
		"0 is not a peer":      func(c *communicator.Comm) error { return communicator.Send(ctx, c, buf, 0, 0) },
		"tag -1":               func(c *communicator.Comm) error { return communicator.Send(ctx, c, buf, 1, -1) },
		"does not list rank 0": func(c *communicator.Comm) error { return errOf(c.Group(ctx, "g", []int{1})) },
		"each once":            func(c *communicator.Comm) error { return errOf(c.Group(ctx, "g", []int{0, 0})) },
		"name has 0 bytes":     func(c *communicator.Comm) error { return errOf(c.Group(ctx, "", []int{0})) },
		"cannot allocate -1":   func(c *communicator.Comm) error { return errOf(communicator.Alloc[int8](c, -1)) },
	} {
		c, _ := pair(t, 0)
		if err := call(c); !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestTwoCollectivesAtOnceFailBothAndThePeer(t *testing.T) {
	first, second := pair(t, 0)
	_ = commtest.Each(2, func(int) error {
		if err := first.Barrier(t.Context()); !errors.Is(err, communicator.ErrInvalid) {
			t.Errorf("got %v", err)
		}
		return nil
	})
	_ = second.Barrier(t.Context()) // it may complete with what was sent
	if err := second.Barrier(t.Context()); !errors.Is(err, communicator.ErrAborted) {
		t.Errorf("the peer got %v", err)
	}
}

func TestAContextThatEndsAfterItsCallHarmsNothing(t *testing.T) {
	c := communicator.Local()
	defer c.Close()
	for range 2000 {
		ctx, cancel := context.WithCancel(t.Context())
		err := c.Barrier(ctx)
		cancel()
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheTimeoutBoundsEachCallAndNotTheirSum(t *testing.T) {
	first, second := pair(t, 2*time.Second)
	err := commtest.Each(2, func(rank int) error {
		for range 25 {
			time.Sleep(time.Duration(rank) * 100 * time.Millisecond)
			if err := []*communicator.Comm{first, second}[rank].Barrier(t.Context()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestASendThatNobodyReceivesTimesOut(t *testing.T) {
	c, _ := pair(t, time.Second)
	err := communicator.Send(t.Context(), c, make([]byte, 10*communicator.MaxMessage), 1, 0)
	if e, ok := errors.AsType[*communicator.Error](err); !ok || e.Code != communicator.ErrTimeout || e.Rank != 1 {
		t.Fatalf("got %v", err)
	}
	if err := communicator.Send(t.Context(), c, []byte{1}, 1, 0); !errors.Is(err, communicator.ErrTimeout) {
		t.Errorf("after half a message, another gave %v", err)
	}
}

func TestAPeersWordsCannotDriveATerminal(t *testing.T) {
	first, second := pair(t, 0)
	first.Abort(errors.New("\x1b[2Jgone"))
	if err := second.Barrier(t.Context()); err == nil || strings.Contains(err.Error(), "\x1b") || !strings.Contains(err.Error(), "gone") {
		t.Errorf("got %q", err)
	}
}

func TestANegativeTimeoutIsRefused(t *testing.T) {
	if _, err := commtest.ConnectMemory(t.Context(), 1, communicator.Options{Timeout: -1}); !errors.Is(err, communicator.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestTypeOf(t *testing.T) {
	got := fmt.Sprint(communicator.TypeOf[time.Duration](), communicator.TypeOf[uint16](),
		communicator.TypeOf[communicator.Float16Bits](), communicator.TypeOf[communicator.BFloat16Bits]())
	if got != "int64 uint16 float16 bfloat16" {
		t.Error(got)
	}
}
