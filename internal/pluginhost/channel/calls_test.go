package channel

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

func TestCallsCrossIntact(t *testing.T) {
	onBothChannels(t, func(t *testing.T, command func(string) Command) {
		comm := mustOpen(t, command("plain"))
		shared, err := communicator.Alloc[byte](comm, 20*mirrorChunk)
		if err != nil {
			t.Fatal(err)
		}
		source := rand.NewChaCha8([32]byte{})
		random := rand.New(source)
		for trial := range 150 {
			n := max(0, random.IntN(12)*mirrorChunk*random.IntN(2)+random.IntN(5)-2)
			buf := make([]byte, n)
			if trial%3 == 0 {
				buf = shared.Slice()[random.IntN(mirrorChunk):][:n]
			}
			_, _ = source.Read(buf)
			split := random.IntN(n + 1)
			call := communicator.Call{
				Kind: []communicator.Kind{communicator.KindAllreduce, communicator.KindBroadcast, communicator.KindReduceScatter, communicator.KindAllgatherv}[random.IntN(4)],
				Type: communicator.Uint8, Operator: communicator.Xor, Root: random.IntN(2), Counts: []int{split, n - split},
			}
			want := slices.Clone(buf)
			for i := range want {
				block := 0
				if call.Kind.PerRank() && i >= split {
					block = 1
				}
				if !call.Input(0, block) {
					want[i] = 0xee
				} else if call.Output(0, block) {
					want[i] = ^want[i]
				}
			}
			if err := comm.Do(t.Context(), call, buf); err != nil || !bytes.Equal(buf, want) {
				t.Fatalf("trial %d, %v of %d bytes: wrong result, or error %v", trial, call.Kind, n, err)
			}
		}
		if err := errors.Join(comm.Close(), shared.Free()); err != nil {
			t.Fatal(err)
		}
	})
}

// A receive may be cancelled at any moment, even as its message arrives.
func TestCancelledReceivesLoseNoMessage(t *testing.T) {
	onBothChannels(t, func(t *testing.T, command func(string) Command) {
		comm := mustOpen(t, command("plain"))
		random := rand.New(rand.NewPCG(1, 0))
		cancelled := 0
		for want := range int32(200) {
			sent := make(chan error, 1)
			time.AfterFunc(time.Duration(random.IntN(2000))*time.Microsecond, func() {
				sent <- communicator.Send(t.Context(), comm, []int32{want}, 1, 0)
			})
			for patience := 100 * time.Microsecond; ; patience *= 2 {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				got := []int32{-1}
				_, err := communicator.Receive(ctx, comm, got, 1, 0)
				cancel()
				if err == nil && got[0] == want {
					break
				}
				cancelled++
				if !errors.Is(err, context.DeadlineExceeded) || patience > 10*time.Second {
					t.Fatalf("message %d: got %d, %v", want, got[0], err)
				}
			}
			if err := <-sent; err != nil {
				t.Fatal(err)
			}
		}
		if cancelled == 0 {
			t.Error("no receive was cancelled")
		}
	})
}

func TestExtensionsReachTheBackend(t *testing.T) {
	onBothChannels(t, func(t *testing.T, command func(string) Command) {
		reply := make([]byte, 10)
		n, err := mustOpen(t, command("plain")).Extend(t.Context(), []byte("ping"), reply)
		if err != nil || string(reply[:n]) != "PING" {
			t.Fatalf("got %q, %v", reply[:n], err)
		}
	})
}

func wantError(t *testing.T, err error, code error, words ...string) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Fatalf("want %v, got %v", code, err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("want %q in: %v", word, err)
		}
	}
}

func TestATimeoutNamesTheMissingRank(t *testing.T) {
	onBothChannels(t, func(t *testing.T, command func(string) Command) {
		comm, err := open(t.Context(), command("plain"), nil, time.Second)
		if err != nil {
			t.Fatal(err)
		}
		wantError(t, communicator.Allreduce(t.Context(), comm, []int8{1}, blocks), communicator.ErrTimeout, "call 1", "rank 1")
		if err := comm.Close(); err != nil {
			t.Errorf("the plugin did not survive the timeout: %v", err)
		}
	})
}

func BenchmarkSmallCall(b *testing.B) {
	inProcess, err := communicator.New(b.Context(), newMirror("plain", ""), communicator.Options{})
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct {
		name string
		comm *communicator.Comm
	}{
		{"in process", inProcess},
		{"shared memory", mustOpen(b, testCommand("plain", false))},
		{"grpc", mustOpen(b, testCommand("plain", true))},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			buf := []float64{1}
			for b.Loop() {
				if err := communicator.Allreduce(b.Context(), c.comm, buf, communicator.Sum); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
