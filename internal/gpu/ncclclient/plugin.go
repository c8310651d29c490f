package ncclclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/sys/poll"
)

const (
	// stagingSize bounds the copy of memory that the plugin does not map.
	stagingSize = 64 << 20
	// smallestMapped is the size below which the driver packs allocations together,
	// and below which mapping one would cost more than copying it.
	smallestMapped = 2 << 20
	mostMapped     = 8

	copyLimit = 30 * time.Second
)

var errCopying = fmt.Errorf("the GPU has not finished a copy within %v; check it with nvidia-smi", copyLimit)

// Plugin is one rank's nccl plugin, which serves all the groups of its world.
type Plugin struct {
	// Version is NCCL's.
	Version string

	link    *communicator.Comm
	device  gpu.Device
	options Options

	// turn is held from when all ranks of a group have won theirs until NCCL is
	// done, and guards the fields below.
	turn    sync.Mutex
	mapped  []gpu.Allocation // the latest used comes last
	staging gpu.Allocation   // in process, made only if another rank cuts a call into pieces
	stream  adapter.Stream
	release []func() error

	prepared  bool
	cliques   int   // those that have started, and are not freed
	failure   error // why no more may start
	dismissed bool  // the link was closed for that reason
}

// Options tune a [Plugin].
type Options struct {
	Streams int
	// StartLimit bounds each step of starting NCCL.
	StartLimit time.Duration
	// Store is set if the plugin is a rank of the job itself, with its store.
	Store bool
	// Copy stages all memory, and maps none of the trainer's own.
	Copy bool
}

// Connect has the plugin behind link drive the GPU with that UUID. The link is a
// group of one that nothing else uses, and the Plugin closes it.
func Connect(ctx context.Context, link *communicator.Comm, device gpu.Device, uuid string, options Options) (*Plugin, error) {
	p := &Plugin{link: link, device: device, options: options}
	ctx, cancel := limit(ctx, link)
	defer cancel()
	version, err := p.ask(ctx, Request{Probe: &uuid})
	if err != nil {
		_ = link.Close() // the first failure is the one to report
		return nil, err
	}
	p.Version = string(version)
	return p, nil
}

func (p *Plugin) ask(ctx context.Context, request Request) ([]byte, error) {
	request.Version = Version
	text, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	reply := make([]byte, 256)
	n, err := p.link.Extend(ctx, text, reply)
	return reply[:n], err
}

// Close follows the end of the world, and frees the staging buffer once no plugin maps it.
func (p *Plugin) Close() error {
	err := p.link.Close()
	p.turn.Lock()
	defer p.turn.Unlock()
	if p.dismissed {
		return nil
	}
	return errors.Join(err, p.freeStaging())
}

func (p *Plugin) freeStaging() (err error) {
	for _, release := range p.release {
		err = errors.Join(err, release())
	}
	p.release = nil
	return err
}

func (p *Plugin) inProcess() bool { return p.link.Info().Process == 0 }

// place finds the allocation at address, and reports whether the plugin can work in it.
func (p *Plugin) place(address adapter.Pointer) (a gpu.Allocation, reachable bool, err error) {
	if p.inProcess() || p.options.Copy {
		return a, p.inProcess(), nil
	}
	a, err = p.device.Locate(address)
	return a, a.Exportable && a.Size >= smallestMapped, err
}

// run has the plugin make a call at an address within a.
func (p *Plugin) run(ctx context.Context, clique uint64, call *communicator.Call, a gpu.Allocation, address adapter.Pointer) error {
	memory, err := p.remap(a)
	if err != nil {
		return err
	}
	_, err = p.ask(ctx, Request{Run: &Run{Clique: clique, Call: *call, Memory: memory, At: address - a.Base}})
	return err
}

// remap makes a the latest of the plugin's mappings. A mapping would keep freed
// memory alive and stand in the way of its address's next use, so those go.
func (p *Plugin) remap(a gpu.Allocation) (Memory, error) {
	memory := Memory{ID: a.ID}
	if a.ID == 0 {
		return memory, nil
	}
	known := slices.Contains(p.mapped, a)
	var kept []gpu.Allocation
	for i, old := range p.mapped {
		if old == a {
			continue
		}
		now, err := p.device.Locate(old.Base)
		if err != nil {
			return memory, err
		}
		if now.ID != old.ID || !known && i == 0 && len(p.mapped) == mostMapped {
			memory.Forget = append(memory.Forget, old.ID)
		} else {
			kept = append(kept, old)
		}
	}
	p.mapped = append(kept, a)
	if known {
		return memory, nil
	}
	handle, err := p.device.Export(a.Base)
	memory.Handle = &handle
	return memory, err
}

func (p *Plugin) openStaging() error {
	stream, destroy, err := p.device.NewStream()
	if err != nil {
		return err
	}
	p.stream, p.release = stream, append(p.release, destroy)
	base, err := p.device.Alloc(stagingSize)
	if err != nil {
		return err
	}
	p.release = append(p.release, func() error { return p.device.Free(base) })
	p.staging, err = p.device.Locate(base)
	return err
}

// runStaged makes a call piece by piece, in the staging buffer.
func (p *Plugin) runStaged(ctx context.Context, clique uint64, rank int, call *communicator.Call, address adapter.Pointer) error {
	if p.staging.Base == 0 {
		if err := p.openStaging(); err != nil {
			return err
		}
	}
	shared := p.staging
	if p.inProcess() {
		shared = gpu.Allocation{}
	}
	var plan chunk.Plan
	plan.Reset(call.Type.Size(), call.Length, call.Counts, stagingSize)
	// move copies the input of piece j in, or its output out.
	move := func(j int, in bool) error {
		err := plan.Each(j, func(block, at, packed, n int) error {
			mine, staged := address+adapter.Pointer(at), p.staging.Base+adapter.Pointer(packed)
			if in && call.Input(rank, block) {
				return p.device.Copy(staged, mine, n, p.stream)
			} else if !in && call.Output(rank, block) {
				return p.device.Copy(mine, staged, n, p.stream)
			}
			return nil
		})
		// Even a cancelled call waits for its copies, which write to the caller's buffer.
		ctx, cancel := context.WithTimeoutCause(context.Background(), copyLimit, errCopying)
		defer cancel()
		return errors.Join(err, poll.Until(ctx, func() (bool, error) { return p.device.Idle(p.stream) }))
	}
	for j := range plan.Len() {
		piece := *call
		piece.Counts, piece.Length = plan.Counts(j, nil)
		if !call.Kind.PerRank() {
			piece.Counts = nil
		}
		if err := move(j, true); err != nil {
			return err
		}
		if err := p.run(ctx, clique, &piece, shared, p.staging.Base); err != nil {
			return err
		}
		if err := move(j, false); err != nil {
			return err
		}
	}
	return nil
}
