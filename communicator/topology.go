package communicator

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
)

// Topology says which ranks of a group share a machine. Ranks in it are counted
// within the group, and hosts in the order of their lowest ranks.
type Topology struct {
	Host      int   // this rank's host
	LocalRank int   // this rank's place among the ranks on its host
	LocalSize int   // the number of ranks on its host
	Hosts     []int // each rank's host
	Leaders   []int // each host's lowest rank
}

// Topology finds out where the group's ranks run. It is a collective: one
// allgather of a hash of each rank's [Info.Host].
func (c *Comm) Topology(ctx context.Context) (Topology, error) {
	host := c.world.info.Host
	if host == "" {
		var err error
		host, err = os.Hostname()
		if err != nil {
			return Topology{}, c.breakOff(fmt.Errorf("reading this machine's name: %w", err))
		}
	}
	mine := sha256.Sum256([]byte("fedcomm host " + host))
	all := make([]byte, c.Size()*len(mine))
	copy(all[c.Rank()*len(mine):], mine[:])
	if err := Allgather(ctx, c, all); err != nil {
		return Topology{}, err
	}

	var t Topology
	index := map[string]int{}
	for identity := range slices.Chunk(all, len(mine)) {
		rank := len(t.Hosts)
		host, seen := index[string(identity)]
		if !seen {
			host = len(t.Leaders)
			index[string(identity)] = host
			t.Leaders = append(t.Leaders, rank)
		}
		t.Hosts = append(t.Hosts, host)
		if rank == c.Rank() {
			t.Host, t.LocalRank = host, t.LocalSize
		}
		if slices.Equal(identity, mine[:]) {
			t.LocalSize++
		}
	}
	return t, nil
}
