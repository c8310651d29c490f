package commtest

import (
	"context"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

// flawed spoils the messages that a sound backend receives.
type flawed struct {
	*memory
	spoil func(message []byte)
}

func (f flawed) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error) {
	n, err := f.memory.Receive(ctx, peer, tag, buf)
	f.spoil(buf[:min(n, len(buf))])
	return n, err
}

func TestTheSuiteCatchesOneWrongBit(t *testing.T) {
	connect := func(ctx context.Context, size int, options communicator.Options) ([]Member, error) {
		n, members := newNetwork(size), make([]Member, size)
		return members, Each(size, func(rank int) (err error) {
			members[rank].Comm, err = communicator.New(ctx, flawed{&memory{n, rank}, func(message []byte) {
				if len(message) > 100_000 {
					message[99_999] ^= 1
				}
			}}, options)
			return err
		})
	}
	caught := 0
	for _, c := range Cases() {
		if (c.Name == "results with 2 ranks" || c.Name == "messages") && c.Run(t.Context(), connect) != nil {
			caught++
		}
	}
	if caught != 2 {
		t.Errorf("%d of 2 cases caught it", caught)
	}
}
