package adapter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/sys/poll"
)

const (
	smallestPiece = 4 << 20
	largestPiece  = 32 << 20
	// drainLimit bounds the wait for a failed call's last copies.
	drainLimit = 3 * time.Second
)

// pieceSize is how much goes into one host call. A link with a long delay has a
// wide window, and stands idle between calls, so a piece fills several windows.
func pieceSize(info communicator.Info) int {
	return min(max(4*info.ChunkSize*info.Window, smallestPiece), largestPiece)
}

// staging moves a call through host memory that is both page-locked and shared
// with the plugin. Pieces take two slots in turn: while one slot is on the
// network, the other's stream copies its results up and the next piece down.
type staging struct {
	host   *communicator.Comm
	device Device
	piece  int

	slots   []slot // made on first use
	release []func() error
	plan    chunk.Plan
	counts  []int
}

type slot struct {
	memory []byte
	stream Stream
}

func (s *staging) open() error {
	shared, err := communicator.Alloc[byte](s.host, 2*s.piece)
	if err != nil {
		return err
	}
	s.release = append(s.release, shared.Free)
	if unpin, err := s.device.Pin(shared.Slice()); err != nil {
		s.host.Options().Logger.Warn("cannot page-lock the staging memory, so device calls are slower", "error", err)
	} else {
		s.release = append(s.release, unpin)
	}
	slots := make([]slot, 2)
	for i := range slots {
		stream, destroy, err := s.device.NewStream()
		if err != nil {
			return err
		}
		s.release = append(s.release, destroy)
		slots[i] = slot{shared.Slice()[i*s.piece:][:s.piece], stream}
	}
	s.slots = slots
	return nil
}

func (s *staging) run(ctx context.Context, call *communicator.Call, p Pointer) (err error) {
	if s.slots == nil {
		if err := s.open(); err != nil {
			return err
		}
	}
	defer func() {
		if err != nil {
			_ = s.drain() // the first failure is the one to report
		}
	}()
	s.plan.Reset(call.Type.Size(), call.Length, call.Counts, s.piece)
	pieces := s.plan.Len()
	for j := range min(len(s.slots), pieces) {
		if err := s.download(call, p, j); err != nil {
			return err
		}
	}
	for j := range pieces {
		if err := s.exchange(ctx, call, j); err != nil {
			return err
		}
		if err := s.upload(call, p, j); err != nil {
			return err
		}
		if next := j + len(s.slots); next < pieces {
			if err := s.download(call, p, next); err != nil {
				return err
			}
		}
	}
	for _, slot := range s.slots[:min(len(s.slots), pieces)] {
		if err := await(ctx, s.host, s.device, slot.stream); err != nil {
			return err
		}
	}
	return nil
}

func (s *staging) slot(j int) slot { return s.slots[j%len(s.slots)] }

func (s *staging) download(call *communicator.Call, p Pointer, j int) error {
	slot := s.slot(j)
	return s.plan.Each(j, func(block, at, packed, n int) error {
		if !call.Input(s.host.Rank(), block) {
			return nil
		}
		return s.device.Download(slot.memory[packed:][:n], p+Pointer(at), slot.stream)
	})
}

func (s *staging) upload(call *communicator.Call, p Pointer, j int) error {
	slot := s.slot(j)
	return s.plan.Each(j, func(block, at, packed, n int) error {
		if !call.Output(s.host.Rank(), block) {
			return nil
		}
		return s.device.Upload(p+Pointer(at), slot.memory[packed:][:n], slot.stream)
	})
}

// exchange makes piece j's call on the host, once its input has come down.
func (s *staging) exchange(ctx context.Context, call *communicator.Call, j int) error {
	slot, piece := s.slot(j), *call
	if err := await(ctx, s.host, s.device, slot.stream); err != nil {
		return err
	}
	s.counts, piece.Length = s.plan.Counts(j, s.counts[:0])
	piece.Counts = s.counts
	return s.host.Do(ctx, piece, slot.memory[:piece.Length*call.Type.Size()])
}

var errCopying = fmt.Errorf("the GPU has not finished a copy within %v; check it with nvidia-smi", drainLimit)

// drain waits for the copies in flight. A device that has failed has none.
func (s *staging) drain() error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), drainLimit, errCopying)
	defer cancel()
	for _, slot := range s.slots {
		if err := poll.Until(ctx, func() (bool, error) { return s.device.Idle(slot.stream) }); errors.Is(err, errCopying) {
			return err
		}
	}
	return nil
}

func (s *staging) close() (err error) {
	if err := s.drain(); err != nil {
		return err // keep the memory, which the device may yet write to
	}
	for i := len(s.release) - 1; i >= 0; i-- {
		err = errors.Join(err, s.release[i]())
	}
	s.slots, s.release = nil, nil
	return err
}
