package nccl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
)

// stores returns the id stores of some ranks, and counts the ids that they make.
func stores(n int, made *atomic.Int32) (all []*idStore) {
	table := &keyvalue.Table{}
	for range n {
		all = append(all, &idStore{store: table, limit: time.Minute, make: func(context.Context) (id uniqueID, _ error) {
			time.Sleep(time.Second)
			id.bytes[len(id.bytes)-1] = byte(made.Add(1))
			return id, nil
		}})
	}
	return all
}

func TestConcurrentRequestsShareOneID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int32
		ranks := stores(3, &made)
		keys := []cliqueKey{
			{[]string{"a", "b", "c"}, 1, 0}, {[]string{"a", "b", "c"}, 1, 1}, {[]string{"a", "b", "c"}, 2, 0}, {[]string{"a", "c", "b"}, 1, 0},
		}
		for range 2 { // the second round finds them cached
			for i, key := range keys {
				err := commtest.Each(12, func(n int) error {
					id, err := ranks[n%3].get(t.Context(), key, n%3)
					if got := id.bytes[len(id.bytes)-1]; err == nil && int(got) != i+1 {
						return fmt.Errorf("clique %d got id %d", i+1, got)
					}
					return err
				})
				if err != nil {
					t.Fatal(err)
				}
			}
		}
		if int(made.Load()) != len(keys) {
			t.Errorf("%d cliques made %d ids", len(keys), made.Load())
		}
	})
}

func TestWaitingForAnIDHasADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks, key := stores(2, new(atomic.Int32)), cliqueKey{devices: []string{"GPU-first", "GPU-second"}}
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := ranks[1].get(brief, key, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a cancelled request gave %v", err)
		}
		// That did not end the search, which this request joins.
		if _, err := ranks[1].get(t.Context(), key, 1); !errors.Is(err, communicator.ErrTimeout) || !strings.Contains(err.Error(), "GPU-first") {
			t.Errorf("waiting for an id that nobody makes gave %v", err)
		}
		for rank, store := range ranks {
			if _, err := store.get(t.Context(), key, rank); err != nil {
				t.Errorf("a failure was cached: %v", err)
			}
		}
	})
}

func TestASystemErrorPointsAtASmallDevShm(t *testing.T) {
	defer func(real func() uint64) { sharedMemorySize = real }(sharedMemorySize)
	l := &library{getErrorString: func(result) string { return "unhandled system error" }, getLastError: func(handle) string { return "" }}

	sharedMemorySize = func() uint64 { return 64 << 20 }
	text := l.check(systemError, "join").Error()
	for _, word := range []string{"/dev/shm", "64 MiB", "--shm-size", "--ipc=host", "NCCL_SHM_DISABLE"} {
		if !strings.Contains(text, word) {
			t.Errorf("want %q in: %s", word, text)
		}
	}
	sharedMemorySize = func() uint64 { return 64 << 30 }
	if text := l.check(systemError, "join").Error(); strings.Contains(text, "/dev/shm") {
		t.Errorf("a large /dev/shm is blamed: %s", text)
	}
}

func TestInstalledCopiesAreFoundInOrder(t *testing.T) {
	root := t.TempDir()
	var want []string
	for _, folder := range []string{"listed", "venv/lib/python3.12/site-packages/nvidia/nccl/lib", "conda/lib"} {
		path := filepath.Join(root, folder, libraryName)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
		want = append(want, path)
	}
	t.Chdir(root)
	t.Setenv("VIRTUAL_ENV", root+"/venv")
	t.Setenv("CONDA_PREFIX", root+"/conda")
	if got := installed("listed:" + root + "/absent::" + root + "/listed"); !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestSeveralStreamsNeedOrderedLaunches(t *testing.T) {
	l := &library{code: firstWithOrderedLaunches}
	t.Setenv(orderedLaunches, "0")
	t.Setenv(lazyConnections, "")
	if err := l.checkStreams(2); err == nil || !strings.Contains(err.Error(), orderedLaunches) {
		t.Errorf("in the trainer's process, two streams gave %v", err)
	}
	setEnvironment(2)
	if err := l.checkStreams(2); err != nil {
		t.Errorf("in a plugin process, two streams gave %v", err)
	}
}

func TestARequestOfAnotherVersionOrPastTheLimitsIsRefused(t *testing.T) {
	for request, words := range map[string]string{
		`{"Probe":7,"Version":1}`:                             "version 2, and got one of version 1",
		`{"Probe":7,"Version":2}`:                             "makes no sense",
		`{"Version":2,"Open":{"Devices":["a"],"IDs":"AAAA"}}`: "makes no sense",
	} {
		if _, err := new(backend).Extend(t.Context(), []byte(request), nil); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v, want %q", request, err, words)
		}
	}
}
