//go:build linux

package channel

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

// stat returns the fields of a process's status from its state on, or nil.
func stat(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(text), ") ")
	return strings.Fields(rest)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(15 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func TestNothingOutlivesAKilledHost(t *testing.T) {
	for _, mode := range []string{"shared", "grpc", "stopped", "forked"} {
		t.Run(mode, func(t *testing.T) {
			temp, err := os.MkdirTemp("", "host") // t.TempDir is too long for a socket
			if err != nil {
				t.Fatal(err)
			}
			defer os.RemoveAll(temp)
			farewell := filepath.Join(t.TempDir(), "farewell")
			host := exec.Command(os.Args[0])
			host.Env = append(os.Environ(), "TEST_HOST="+mode, "TMPDIR="+temp, "TEST_FAREWELL="+farewell)
			host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdout, _ := host.StdoutPipe()
			if err := host.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() {
				_ = syscall.Kill(-host.Process.Pid, syscall.SIGKILL)
				_ = host.Wait()
			}()
			var pid int
			if _, err := fmt.Fscan(stdout, &pid); err != nil {
				t.Fatal(err)
			}
			if mode == "stopped" {
				_ = syscall.Kill(pid, syscall.SIGSTOP)
				eventually(t, "the plugin to stop", func() bool { return stat(pid)[0] == "T" })
			}
			_ = host.Process.Kill()
			eventually(t, "the plugin to exit", func() bool { s := stat(pid); return len(s) == 0 || s[0] == "Z" })
			if left, _ := os.ReadDir(temp); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
			if told, _ := os.ReadFile(farewell); string(told) != "peer lost" {
				t.Errorf("the plugin told its peers %q", told)
			}
		})
	}
}

func TestAnIdlePluginUsesNoCPU(t *testing.T) {
	t.Parallel()
	comm := mustOpen(t, testCommand("plain", false))
	ticks := func() (total int) {
		for _, field := range stat(comm.Info().Process)[11:13] {
			n, _ := strconv.Atoi(field)
			total += n
		}
		return total
	}
	if err := communicator.Send(t.Context(), comm, []byte{1}, 1, 0); err != nil {
		t.Fatal(err)
	}
	// The work of starting may run on into the first period.
	eventually(t, "2 s in which the plugin uses no CPU", func() bool {
		before := ticks()
		time.Sleep(2 * time.Second)
		return ticks()-before <= 2 // polling would use 200
	})
}

func TestCallsDoNotAllocateInTheHost(t *testing.T) {
	comm := mustOpen(t, testCommand("plain", false))
	for _, n := range []int{1, 5 * mirrorChunk / 8} {
		buf, counts := make([]float64, n), []int{n, 0}
		calls := func() {
			if err := communicator.Allreduce(t.Context(), comm, buf, communicator.Sum); err != nil {
				t.Fatal(err)
			}
			if err := communicator.Allgatherv(t.Context(), comm, buf, counts); err != nil {
				t.Fatal(err)
			}
		}
		// The count is the whole process's, and the ping once a second does allocate.
		allocations := min(testing.AllocsPerRun(10, calls), testing.AllocsPerRun(10, calls), testing.AllocsPerRun(10, calls))
		if allocations > 0 {
			t.Errorf("calls on %d elements allocate %v times", n, allocations)
		}
	}
}

func TestOpeningAndClosingLeaksNothing(t *testing.T) {
	cycle := func(streamOnly bool) {
		comm := mustOpen(t, testCommand("plain", streamOnly))
		group, err := comm.Group(t.Context(), "pair", []int{0, 1})
		if err != nil {
			t.Fatal(err)
		}
		buf, err := communicator.Alloc[int32](group, 1000)
		if err != nil {
			t.Fatal(err)
		}
		err = errors.Join(communicator.Send(t.Context(), group, buf.Slice(), 1, 0), comm.Close())
		buf.Slice()[999]++ // it outlives the communicator
		if err := errors.Join(err, buf.Free()); err != nil {
			t.Fatal(err)
		}
	}
	held := func() (files, mappings int) {
		entries, _ := os.ReadDir("/proc/self/fd")
		maps, _ := os.ReadFile("/proc/self/maps")
		return len(entries), strings.Count(string(maps), "memfd:fedcomm")
	}
	cycle(false)
	goroutines := runtime.NumGoroutine()
	files, mappings := held()
	for i := range 10 {
		cycle(i%2 == 0)
	}
	eventually(t, "goroutines, files and mappings to go", func() bool {
		f, m := held()
		return runtime.NumGoroutine() <= goroutines && f <= files && m <= mappings
	})
}

func TestTheLastLaneWorksAndOneMoreIsRefused(t *testing.T) {
	p, err := Start(t.Context(), testCommand("plain", false))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = p.Stop() }()
	b, err := p.Join(t.Context(), Config{Logger: p.log})
	if err != nil {
		t.Fatal(err)
	}
	p.shared.ids = slices.Repeat([]bool{true}, maxLanes-1)
	last, err := b.(communicator.Collectives).OpenGroup(t.Context(), communicator.Membership{Ranks: []int{0, 1}})
	if err != nil {
		t.Fatal(err)
	}
	wantError(t, b.Send(t.Context(), 1, 0, nil), communicator.ErrInvalid, "16384 groups, sends and receives")
	if err := errors.Join(last.Close(), b.Send(t.Context(), 1, 0, nil)); err != nil {
		t.Errorf("after closing a group: %v", err)
	}
}

// The test plays a plugin that writes nonsense to the mapping.
func TestTheHostTrustsNoNumberInTheMapping(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	wild := func() int64 { return []int64{-1, 0, 1, 3, 1 << 20, 1<<31 - 1, random.Int64()}[random.IntN(7)] }
	p, err := Start(t.Context(), testCommand("plain", false))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = p.Stop() }()
	refused := 0
	for trial := range 500 {
		l := &hostLane{lane: newLane(&p.shared.bell, 0, make([]byte, controlSize+2*communicator.MaxMessage), 2, communicator.MaxMessage), pool: p.shared}
		l.mine, l.theirs, l.held, l.free = &l.host.side, &l.plugin.side, make([]uint16, 2), []uint16{0, 1}
		l.plugin.outcome = outcome{length: int32(wild()), rank: int32(wild()), messageLength: int32(wild()), failed: uint8(trial % 2), code: uint8(wild())}
		taken, released := uint64(wild()), uint64(wild())
		go func() {
			for l.host.posted.Load() == 0 {
				runtime.Gosched()
			}
			l.plugin.taken.Store(taken)
			l.plugin.released.Store(released)
			l.plugin.done.Store(1)
			l.theirs.events.Add(1)
			l.rouse()
		}()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		if trial%4 < 2 {
			var n int
			n, err = l.transfer(ctx, pb.TransferRequest_ACTION_RECEIVE, 1, 0, nil, make([]byte, 9))
			if n < 0 || n > communicator.MaxMessage {
				t.Fatalf("received %d bytes", n)
			}
		} else {
			buf := &chunk.Slices{Data: make([]byte, 3*mirrorChunk)}
			buf.Reset(1, len(buf.Data), nil, mirrorChunk)
			err = l.run(ctx, &group{}, &communicator.Call{Kind: communicator.KindAllreduce}, buf)
			if err == nil {
				t.Fatal("a call succeeded without its results")
			}
		}
		cancel()
		if e, ok := errors.AsType[*communicator.Error](err); ok && (e.Rank < communicator.NoRank || e.Rank >= communicator.MaxRanks) {
			t.Fatalf("blamed rank %d", e.Rank)
		}
		if errors.Is(err, communicator.ErrPluginDied) {
			refused++
		}
	}
	if refused == 0 {
		t.Error("no nonsense was refused")
	}
	if err := p.shared.memory.file.Truncate(4096); err != nil {
		t.Fatal(err)
	}
	if err := p.shared.memory.file.Truncate(0); err == nil {
		t.Error("the shared file can shrink under the host's mappings")
	}
}
