package xgboost

// The tests with real XGBoost are in python/tests. These make the calls that it never does.

import (
	"errors"
	"io"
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
