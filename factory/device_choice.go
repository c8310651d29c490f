package factory

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

const (
	transportNCCL    = "nccl"
	transportAdapter = "adapter"

	cardVersion = 2
	cardSize    = 1024
)

// DeviceMap says which GPU each rank of a communicator drives. In a federation,
// parties tell each other only an ordinal and a hash of the UUID.
type DeviceMap struct {
	// Ranks holds each rank's place.
	Ranks []RankDevice
	// Devices holds the GPUs in the order of their master ranks. The first is the
	// master device, whose master rank does what must be done once.
	Devices []MappedDevice
}

// RankDevice is one rank's place in a [DeviceMap].
type RankDevice struct {
	Device  int    // an index into Devices
	Ordinal int    // the GPU's number in that rank's process
	Driver  string // the CUDA version that its driver supports
	NCCL    string // its NCCL version, if it has loaded one
}

// MappedDevice is one GPU in a [DeviceMap].
type MappedDevice struct {
	UUID, Name string
	Host       int // as in [communicator.Topology]
	// Ranks lists the ranks that share it, in order. The first is its master rank.
	Ranks []int
}

// card is what a rank tells the others of its GPU.
type card struct {
	Version int
	gpu.Info
	// HostID is NCCL_HOSTID. NCCL takes ranks that differ in it for separate machines.
	HostID  string
	Streams int
	Adapter bool // the rank's settings rule NCCL out
	// Encrypted is set if the host communicator encrypts between machines, which Machine tells apart.
	Encrypted bool
	Machine   string
	NCCL      string
	NoNCCL    string // why it could not load NCCL
	Problem   string // why it has no GPU
	Invalid   bool   // the Problem is with what it asked for
}

func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

// machineID differs between machines that have one host name. NCCL tells them apart in the same way.
func machineID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, the name alone counts
	return digest(string(id))
}

// exchangeCards returns every rank's card, from one allgather.
func exchangeCards(ctx context.Context, comm *communicator.Comm, mine card) ([]card, error) {
	if comm.Info().Isolated {
		// NCCL_HOSTID is often the machine's name, which a hash does not hide.
		mine = card{Info: gpu.Info{Ordinal: mine.Ordinal, UUID: digest(mine.UUID)}, Problem: mine.Problem, Invalid: mine.Invalid}
	}
	mine.Version, mine.HostID = cardVersion, digest(mine.HostID)
	all := bytes.Repeat([]byte{' '}, comm.Size()*cardSize)
	text, err := json.Marshal(mine)
	for room := cardSize; err == nil && len(text) > cardSize && room > 0; room -= 32 {
		mine.Problem, mine.NoNCCL = fmt.Sprintf("%.*s", room, mine.Problem), fmt.Sprintf("%.*s", room, mine.NoNCCL)
		text, err = json.Marshal(mine)
	}
	if err != nil {
		return nil, err
	}
	copy(all[comm.Rank()*cardSize:][:cardSize], text)
	if err := communicator.Allgather(ctx, comm, all); err != nil {
		return nil, err
	}
	cards := make([]card, comm.Size())
	for rank := range cards {
		if err := json.Unmarshal(all[rank*cardSize:][:cardSize], &cards[rank]); err != nil || cards[rank].Version != cardVersion {
			return nil, blame(comm, communicator.ErrMismatch, rank, "%s describes its GPU in format %d, and this rank reads format %d; run the same version of fedcomm on every rank",
				comm.Describe(rank), cards[rank].Version, cardVersion)
		}
		// These go into the map and into messages, which people print.
		c := &cards[rank]
		for _, text := range []*string{&c.UUID, &c.Name, &c.Driver, &c.NCCL, &c.NoNCCL, &c.Problem} {
			*text = terminal.Printable(*text)
		}
	}
	return cards, nil
}

func blame(comm *communicator.Comm, code communicator.Code, rank int, format string, args ...any) *communicator.Error {
	return communicator.Errorf(code, comm.Membership().Ranks[rank], format, args...)
}

func newDeviceMap(cards []card, hosts []int) (m DeviceMap) {
	type identity struct{ uuid, hostID string }
	index := map[identity]int{}
	for rank, c := range cards {
		device, seen := index[identity{c.UUID, c.HostID}]
		if !seen {
			device = len(m.Devices)
			index[identity{c.UUID, c.HostID}] = device
			m.Devices = append(m.Devices, MappedDevice{UUID: c.UUID, Name: c.Name, Host: hosts[rank]})
		}
		m.Devices[device].Ranks = append(m.Devices[device].Ranks, rank)
		m.Ranks = append(m.Ranks, RankDevice{Device: device, Ordinal: c.Ordinal, Driver: c.Driver, NCCL: c.NCCL})
	}
	return m
}

// choose picks the transport. It reads only what all ranks know, so they agree.
func choose(comm *communicator.Comm, cards []card, m DeviceMap) (transport, reason string, err error) {
	for rank, c := range cards {
		if c.Problem != "" {
			code := communicator.ErrUnsupported
			if c.Invalid {
				code = communicator.ErrInvalid
			}
			return "", "", blame(comm, code, rank, "%s cannot use a GPU: %s", comm.Describe(rank), c.Problem)
		}
	}
	name := comm.Info().Name
	if comm.Info().Isolated {
		return transportAdapter, "in a federation nothing may bypass the hub", nil
	}
	if name != "nccl" && comm.Size() == 1 {
		return transportAdapter, "there is only one rank", nil
	}
	if obstacle := obstacleToNCCL(comm, cards, m); obstacle != nil {
		return withoutNCCL(comm, obstacle)
	}
	if rank := slices.IndexFunc(cards, func(c card) bool { return c.Streams != cards[0].Streams }); rank >= 0 {
		return "", "", blame(comm, communicator.ErrMismatch, rank, "%s is %d on %s, but %d on %s; give every rank the same",
			settings.NCCLStreams, cards[0].Streams, comm.Describe(0), cards[rank].Streams, comm.Describe(rank))
	}
	return transportNCCL, "every rank has NCCL and a GPU of its own", nil
}

// withoutNCCL chooses the adapter, unless the job has asked for NCCL by name.
func withoutNCCL(comm *communicator.Comm, obstacle *communicator.Error) (transport, reason string, err error) {
	if comm.Info().Name == "nccl" {
		return "", "", communicator.Errorf(obstacle.Code, obstacle.Rank, "%v; COMMUNICATOR=tcp works without NCCL", obstacle)
	}
	return transportAdapter, obstacle.Message, nil
}

func obstacleToNCCL(comm *communicator.Comm, cards []card, m DeviceMap) *communicator.Error {
	for rank, c := range cards {
		if c.Adapter {
			return blame(comm, communicator.ErrInvalid, rank, "%s has %s=adapter", comm.Describe(rank), settings.DeviceTransport)
		}
	}
	for rank, c := range cards {
		apart := m.Devices[m.Ranks[rank].Device].Host != m.Devices[0].Host || c.Machine != cards[0].Machine
		if c.Encrypted && apart {
			return blame(comm, communicator.ErrUnsupported, rank, "%s and %s are on different hosts, and NCCL does not encrypt; on a trusted network, set COMMUNICATOR=nccl or %s=off",
				comm.Describe(0), comm.Describe(rank), settings.Encryption)
		}
	}
	for _, d := range m.Devices {
		if len(d.Ranks) > 1 {
			return blame(comm, communicator.ErrUnsupported, d.Ranks[1], "%s and %s share %s, and NCCL needs a GPU for each rank", comm.Describe(d.Ranks[0]), comm.Describe(d.Ranks[1]), d.UUID)
		}
	}
	for rank, c := range cards {
		switch {
		case c.NoNCCL != "":
			return blame(comm, communicator.ErrUnsupported, rank, "%s has no NCCL: %s", comm.Describe(rank), c.NoNCCL)
		case c.NCCL != cards[0].NCCL:
			return blame(comm, communicator.ErrUnsupported, rank, "%s has NCCL %s, but %s has %s, and all ranks need the same", comm.Describe(0), cards[0].NCCL, comm.Describe(rank), c.NCCL)
		}
	}
	return nil
}
