// Command fedcomm-plugin-folder carries messages as files in a folder that all ranks
// share, COMMUNICATOR_FOLDER_PATH. It has only send and receive, and leaves the
// collectives to fedcomm. Give each job an empty folder.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins"
)

func main() { plugins.Serve(join) }

type backend struct {
	info   communicator.Info
	dir    string
	locks  []*os.File // each rank locks its own for as long as it lives
	mu     sync.Mutex
	counts map[string]int // the messages so far, by sender, receiver and tag
}

func join(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	b := &backend{dir: config.Settings["COMMUNICATOR_FOLDER_PATH"], counts: map[string]int{}}
	b.info = communicator.Info{Name: "folder", Rank: config.Rank, Size: config.Size}
	if b.dir == "" || config.Rank < 0 || config.Size == 0 {
		return nil, communicator.Errorf(communicator.ErrInvalid, communicator.NoRank, "set COMMUNICATOR_FOLDER_PATH, COMMUNICATOR_RANK and COMMUNICATOR_WORLD_SIZE")
	}
	lock, err := syscall.Open(b.path("lock", config.Rank), syscall.O_CREAT|syscall.O_EXCL|syscall.O_RDWR, 0o600)
	if err == nil {
		err = errors.Join(syscall.Flock(lock, syscall.LOCK_EX), b.write(b.path("joined", config.Rank), nil))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot join in %s: %w; give each job an empty folder", b.dir, err)
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(config.JoinTimeout, time.Minute))
	defer cancel()
	for peer := range config.Size {
		for ; !exists(b.path("joined", peer)); time.Sleep(5 * time.Millisecond) {
			if ctx.Err() != nil {
				return nil, communicator.Errorf(communicator.ErrTimeout, peer, "rank %d did not join; check that it has started", peer)
			}
		}
		file, err := os.Open(b.path("lock", peer))
		if err != nil {
			return nil, err
		}
		b.locks = append(b.locks, file)
	}
	return b, nil
}

func (b *backend) path(name string, n int) string { return fmt.Sprintf("%s/%s.%d", b.dir, name, n) }

func exists(path string) bool { return syscall.Access(path, 0) == nil }

// write makes a file appear whole, unless it exists.
func (b *backend) write(path string, data []byte) error {
	draft, err := os.CreateTemp(b.dir, "draft")
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	return errors.Join(cmp.Or(err, draft.Close(), os.Link(draft.Name(), path)), os.Remove(draft.Name()))
}

// message names the next message on a route, and moves past step of them.
func (b *backend) message(from, to int, tag uint64, step int) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	route := fmt.Sprintf("%d-%d-%x", from, to, tag)
	b.counts[route] += step
	return b.path(route, b.counts[route]-step)
}

// trouble returns the job's first failure, or else whether peer has left.
func (b *backend) trouble(peer int) error {
	dead := syscall.Flock(int(b.locks[peer].Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil
	left := exists(b.path("left", peer))
	if dead && !left {
		b.Abort(communicator.Errorf(communicator.ErrPeerLost, peer, "rank %d died; see why in its log", peer))
	}
	if data, err := os.ReadFile(b.path("failure", 0)); err == nil {
		cause := &communicator.Error{}
		return cmp.Or(json.Unmarshal(data, cause), error(cause))
	}
	if left {
		return communicator.Errorf(communicator.ErrPeerLeft, peer, "rank %d has left; keep it open until the others are done", peer)
	}
	return nil
}

func (b *backend) Info() communicator.Info { return b.info }

func (b *backend) Send(_ context.Context, peer int, tag uint64, message []byte) error {
	if err := b.trouble(peer); err != nil {
		return err
	}
	return b.write(b.message(b.info.Rank, peer, tag, 1), message)
}

func (b *backend) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error) {
	path := b.message(peer, b.info.Rank, tag, 0)
	for began := time.Now(); ctx.Err() == nil; time.Sleep(min(50*time.Microsecond+time.Since(began)/8, 20*time.Millisecond)) {
		err := b.trouble(peer) // first, since what a rank sent before it left still counts
		if exists(path) && (err == nil || errors.Is(err, communicator.ErrPeerLeft)) {
			message, err := os.ReadFile(b.message(peer, b.info.Rank, tag, 1))
			copy(buf, message)
			return len(message), cmp.Or(err, os.Remove(path))
		} else if err != nil {
			return 0, err
		}
	}
	return 0, context.Cause(ctx)
}

func (b *backend) Abort(cause *communicator.Error) {
	data, _ := json.Marshal(cause)          // never fails
	_ = b.write(b.path("failure", 0), data) // the first cause stays
}

func (b *backend) Close() error { return b.write(b.path("left", b.info.Rank), nil) }
