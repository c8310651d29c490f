package timeline_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
)

type event struct {
	Ph, Name string
	Pid, Tid int
	Ts       float64
	Args     map[string]any
}

func read(path string) (events []event, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &events)
	return events, err
}

func find(t *testing.T, path, phase, name string) event {
	t.Helper()
	events, err := read(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range events {
		if e.Ph == phase && (e.Name == name || e.Args["name"] == name) {
			return e
		}
	}
	t.Fatalf("no %s event %q in %+v", phase, name, events)
	return event{}
}

func traced(t *testing.T, size int, path string, f func(c *communicator.Comm) error) {
	t.Helper()
	members, err := commtest.ConnectMemory(t.Context(), size, communicator.Options{Timeline: path})
	if err == nil {
		err = commtest.Each(size, func(rank int) error { return errors.Join(f(members[rank].Comm), members[rank].Comm.Close()) })
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryCallShowsWithItsSize(t *testing.T) {
	const awkward = "a \"group\"\n\\\xff"
	dir := t.TempDir()
	traced(t, 2, filepath.Join(dir, "{rank}.json"), func(c *communicator.Comm) error {
		g, err := c.Group(t.Context(), awkward, []int{0, 1})
		if err != nil {
			return err
		}
		if err := communicator.Allreduce(t.Context(), g, make([]float32, 10), communicator.Max); err != nil {
			return err
		}
		if c.Rank() == 1 {
			return communicator.Send(t.Context(), c, make([]int16, 3), 0, 7)
		}
		_, err = communicator.Receive(t.Context(), c, make([]int16, 4), 1, 7)
		return err
	})
	path := filepath.Join(dir, "1.json")
	call, row := find(t, path, "B", "allreduce max float32"), find(t, path, "M", strings.ToValidUTF8(awkward, "\ufffd"))
	if call.Args["bytes"] != 40.0 || call.Args["call"] != 1.0 || call.Pid != 1 || call.Tid != row.Tid {
		t.Errorf("the allreduce is %+v, and its group's row %+v", call, row)
	}
	if age := time.Since(time.UnixMicro(int64(call.Ts))); age.Abs() > time.Minute {
		t.Errorf("the call's time is %v off the wall clock", age)
	}
	if send := find(t, path, "b", "send to rank 0"); send.Args["bytes"] != 6.0 || send.Args["tag"] != 7.0 {
		t.Errorf("the send is %+v", send)
	}
	find(t, filepath.Join(dir, "0.json"), "e", "receive from rank 1")
}

func TestOnlyRankZeroWritesAPlainName(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "trace.json")
	if err := os.WriteFile(path, []byte("[\n"+strings.Repeat(`{"ph":"M","name":"an older, longer trace"},`, 1000)), 0o600); err != nil {
		t.Fatal(err)
	}
	traced(t, 3, path, func(c *communicator.Comm) error { return c.Barrier(t.Context()) })
	find(t, path, "M", "rank 0")
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

func local(ctx context.Context, path string) (*communicator.Comm, error) {
	return factory.New(ctx, factory.WithEnvironment([]string{"COMMUNICATOR=local", "COMMUNICATOR_TIMELINE=" + path}))
}

func TestTwoWorldsAtOnceKeepTheirOwnFiles(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		c, err := local(t.Context(), filepath.Join(dir, "t.json"))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = c.Close() }()
	}
	find(t, filepath.Join(dir, "t.json"), "M", "rank 0")
	find(t, filepath.Join(dir, "t-2.json"), "M", "rank 0")
}

func TestAnUnwritablePathFailsEveryRank(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "t.json")
	_, err := commtest.ConnectMemory(t.Context(), 2, communicator.Options{Timeline: path})
	if !errors.Is(err, communicator.ErrInvalid) || !errors.Is(err, communicator.ErrAborted) || !strings.Contains(err.Error(), "COMMUNICATOR_TIMELINE") {
		t.Fatal(err)
	}
}

func TestAKilledRunLeavesWholeJSONWithTheCallThatHung(t *testing.T) {
	if path := os.Getenv("TIMELINE_OF_CHILD"); path != "" {
		members, err := commtest.ConnectMemory(t.Context(), 2, communicator.Options{Timeline: path, Timeout: time.Minute})
		if err == nil {
			err = communicator.Broadcast(t.Context(), members[0].Comm, make([]int8, 5), 1) // rank 1 never comes
		}
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "t.json")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TIMELINE_OF_CHILD="+path)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	for start := time.Now(); time.Since(start) < 30*time.Second; time.Sleep(20 * time.Millisecond) {
		if events, err := read(path); err == nil && events[len(events)-1].Name == "broadcast int8" {
			break
		}
	}
	_, _ = child.Process.Kill(), child.Wait()
	find(t, path, "B", "broadcast int8")
}

func TestACallAllocatesNothingWithoutATimeline(t *testing.T) {
	c, buf := communicator.Local(), make([]float64, 8)
	defer func() { _ = c.Close() }()
	if n := testing.AllocsPerRun(100, func() { _ = communicator.Allreduce(context.Background(), c, buf, communicator.Sum) }); n != 0 {
		t.Errorf("%v allocations a call", n)
	}
}

func BenchmarkCall(b *testing.B) {
	for name, path := range map[string]string{"off": "", "on": filepath.Join(b.TempDir(), "t.json")} {
		b.Run(name, func(b *testing.B) {
			c, err := local(b.Context(), path)
			if err != nil {
				b.Fatal(err)
			}
			defer func() { _ = c.Close() }()
			for buf := make([]float64, 1); b.Loop(); {
				if err := communicator.Allreduce(b.Context(), c, buf, communicator.Sum); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
