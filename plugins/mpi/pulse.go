//go:build mpi

package mpi

import (
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	beatEvery = time.Second
	// A rank is lost after this many beats of silence. Counting beats, and not
	// seconds, forgives a job that was suspended or inside one slow call.
	silentBeats = 10
)

// pulse finds dead ranks, of which MPI says nothing. The ranks that have not
// left form a ring, in which each listens for the one before it.
type pulse struct {
	last    time.Time
	watched int
	silence int
}

func (p *pulse) hear(from int) {
	if from == p.watched {
		p.silence = 0
	}
}

func (b *backend) beat() {
	p := &b.pulse
	if time.Since(p.last) < beatEvery || b.closing || b.failure != nil {
		return
	}
	p.last = time.Now()
	b.tell(b.neighbour(1), noteHeartbeat, 0, 0, nil)
	before := b.neighbour(-1)
	if before != p.watched || before == b.info.Rank {
		p.watched, p.silence = before, 0
		return
	}
	p.silence++
	if p.silence > silentBeats {
		b.lose(before, fmt.Sprintf("has been silent for %v", silentBeats*beatEvery))
	}
}

func (b *backend) neighbour(direction int) int {
	for rank, size := b.info.Rank, b.info.Size; ; {
		rank = (rank + direction + size) % size
		if !b.peers[rank].left {
			return rank
		}
	}
}

func (b *backend) lose(rank int, how string) {
	b.peers[rank].lost = true
	b.fail(communicator.Errorf(communicator.ErrPeerLost, rank, "rank %d %s; see why in its log and the launcher's, then start the job again", rank, how))
}
