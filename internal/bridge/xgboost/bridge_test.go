package xgboost

// The tests with real XGBoost are in python/tests. These make the calls that it never does.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost/pb"
)

// pair runs f at two bridges, and returns what closing each gives.
func pair(t *testing.T, f func(rank int32, b *Bridge, client pb.FederatedClient)) (closed [2]error) {
	comms := commtest.Memory(2)
	err := commtest.Each(2, func(rank int) error {
		defer comms[rank].Close()
		b, err := Start(t.Context(), comms[rank], Options{Output: io.Discard})
		if err != nil {
			return err
		}
		conn, err := grpc.NewClient(b.serverAddress(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		if err != nil {
			return err
		}
		defer conn.Close()
		f(int32(rank), b, pb.NewFederatedClient(conn))
		closed[rank] = b.Close()
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return closed
}

func TestEveryMethodRepliesWithExactlyTheExpectedBytes(t *testing.T) {
	closed := pair(t, func(rank int32, _ *Bridge, client pb.FederatedClient) {
		expect := func(want string) func(*pb.Reply, error) {
			return func(reply *pb.Reply, err error) {
				if got := string(reply.GetReceiveBuffer()); err != nil || got != want {
					t.Errorf("rank %d got %q and %v, want %q", rank, got, err, want)
				}
			}
		}
		own := func(texts ...string) []byte { return []byte(texts[rank]) }
		ctx := t.Context()
		for range 2 { // the worker may start again
			expect("abcd")(client.Allgather(ctx, &pb.Request{Rank: rank, SendBuffer: own("ab", "cd")}))
			expect("abc")(client.AllgatherV(ctx, &pb.Request{SequenceNumber: 1, Rank: rank, SendBuffer: own("a", "bc")}))
			expect("xyz")(client.Broadcast(ctx, &pb.BroadcastRequest{SequenceNumber: 2, Rank: rank, Root: 1, SendBuffer: own("", "xyz")}))
			expect("bz")(client.Allreduce(ctx, &pb.Request{SequenceNumber: 3, Rank: rank, DataType: 8, SendBuffer: own("az", "by")}))
			expect("")(client.Allreduce(ctx, &pb.Request{SequenceNumber: 4, Rank: rank, DataType: 2, ReduceOperation: 2}))
		}
	})
	if err := errors.Join(closed[:]...); err != nil {
		t.Fatal(err)
	}
}

func TestABadCallFailsEveryRankAndNamesItsSender(t *testing.T) {
	for words, bad := range map[string]*pb.Request{
		"calls itself rank 0": {},
		"made call 7":         {Rank: 1, SequenceNumber: 7},
		"on type 3":           {Rank: 1, DataType: 3},
		"operation 9":         {Rank: 1, ReduceOperation: 9},
		"ranks disagree":      {Rank: 1, SendBuffer: make([]byte, 2)},
	} {
		closed := pair(t, func(rank int32, _ *Bridge, client pb.FederatedClient) {
			if _, err := client.Allreduce(t.Context(), []*pb.Request{{}, bad}[rank]); err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("rank %d got %v, want %q", rank, err, words)
			}
		})
		if e, ok := errors.AsType[*communicator.Error](closed[0]); !ok || e.Rank != 1 {
			t.Errorf("%s: closing gave %v, want an error of rank 1", words, closed[0])
		}
	}
}

func TestTheTrackerHangsUpOnStrangersAndGoesOn(t *testing.T) {
	const greeting = "\x99\xff\x00\x00"
	closed := pair(t, func(_ int32, b *Bridge, _ pb.FederatedClient) {
		for _, text := range []string{"GET ", greeting + "\xff\xff\xff\xff", greeting + "\x02\x00\x00\x00{}\x09\x00\x00\x00{\"cmd\":1}"} {
			conn, err := dialLocal(portOf(b.tracker))
			if err != nil {
				t.Error(err)
				return
			}
			_, _ = io.WriteString(conn, text)
			if reply, _ := io.ReadAll(conn); string(reply) != greeting {
				t.Errorf("%q got the reply %q", text, reply)
			}
			_ = conn.Close()
		}
	})
	if err := errors.Join(closed[:]...); err != nil {
		t.Fatal(err)
	}
}

// beside starts a bridge at rank 0, and has rank 1 play one that opens with hello.
func beside(t *testing.T, hello string, use func(b *Bridge) error, played func(c *communicator.Comm) error) error {
	comms := commtest.Memory(2)
	defer func() { _ = commtest.Each(2, func(rank int) error { return comms[rank].Close() }) }()
	var result error
	_ = commtest.Each(2, func(rank int) error { // rank 1 may fail with rank 0
		if rank == 0 {
			var b *Bridge
			b, result = Start(t.Context(), comms[0], Options{})
			if result == nil {
				result = errors.Join(use(b), b.Close())
			}
			return nil
		}
		c, err := comms[1].Group(t.Context(), "xgboost", []int{0, 1})
		if err != nil {
			return err
		}
		return errors.Join(communicator.Allgather(t.Context(), c, fmt.Appendf(nil, "%1024s%-1024s", "", hello)), played(c))
	})
	return result
}

func wantBlame(t *testing.T, err error, code communicator.Code, rank int, words string) {
	t.Helper()
	if e, ok := errors.AsType[*communicator.Error](err); !ok || e.Code != code || e.Rank != rank || !strings.Contains(e.Message, words) {
		t.Errorf("got %v, want %q of rank %d with %q", err, code, rank, words)
	}
}

func TestABridgeOfAnotherVersionIsNamed(t *testing.T) {
	err := beside(t, `{"Routes":7,"Protocol":99}`, func(*Bridge) error { return nil }, func(*communicator.Comm) error { return nil })
	wantBlame(t, err, communicator.ErrMismatch, 1, "version 99 of fedcomm's XGBoost bridge, and this rank version 2")
}

func TestLengthsPastTheLimitsAreRefusedBeforeTheyTakeMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	alone := commtest.Memory(1)[0]
	defer alone.Close()
	_, err := Start(t.Context(), alone, Options{Version: strings.Repeat("3", helloSize)})
	wantBlame(t, err, communicator.ErrInvalid, 0, "the limit is 1024")

	err = beside(t, `{"Protocol":2}`, func(b *Bridge) error {
		_, _ = server{Bridge: b}.Broadcast(t.Context(), &pb.BroadcastRequest{Root: 1}) // Close gives the cause
		return nil
	}, func(c *communicator.Comm) error {
		return errors.Join(communicator.Allgather(t.Context(), c, []uint8{0, 0}), communicator.Broadcast(t.Context(), c, []uint32{math.MaxInt32 + 1}, 1))
	})
	wantBlame(t, err, communicator.ErrInvalid, 1, "broadcasts 2147483648 bytes")

	if err := readMessage(bytes.NewReader([]byte{0xff, 0xff, 0xff, 0xff}), new(command)); err == nil || !strings.Contains(err.Error(), "4294967295 bytes") {
		t.Errorf("a tracker's message past the limit gave %v", err)
	}

	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > 64<<20 {
		t.Errorf("refusing took %d bytes", took)
	}
}
