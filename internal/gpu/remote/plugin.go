package remote

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/chunk"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/inside"
	"github.com/fedcomm/fedcomm/internal/poll"
)

const (
	// stagingSize bounds the copy of memory that the plugin does not map.
	stagingSize = 64 << 20
	// smallestMapped is the size below which the driver packs allocations together,
	// and below which mapping one would cost more than copying it.
	smallestMapped = 2 << 20
	mostMapped     = 8
)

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
	staging gpu.Allocation   // made on first use
	stream  adapter.Stream
	release []func() error
}

// Options tune a [Plugin].
type Options struct {
	Streams int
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
	n, err := inside.Of(p.link).Extend(ctx, text, reply)
	return reply[:n], err
}

// Close follows the end of the world, and frees the staging buffer once no plugin maps it.
func (p *Plugin) Close() error {
	err := p.link.Close()
	p.turn.Lock()
	defer p.turn.Unlock()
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
	run := &Run{Clique: clique, Call: *call, Memory: a.ID, At: address - a.Base}
	if a.ID != 0 {
		if err := p.remap(run, a); err != nil {
			return err
		}
	}
	_, err := p.ask(ctx, Request{Run: run})
	return err
}

// remap makes a the latest of the plugin's mappings. A mapping would keep freed
// memory alive and stand in the way of its address's next use, so those go.
func (p *Plugin) remap(run *Run, a gpu.Allocation) error {
	known := slices.Contains(p.mapped, a)
	var kept []gpu.Allocation
	for i, old := range p.mapped {
		if old == a {
			continue
		}
		now, err := p.device.Locate(old.Base)
		if err != nil {
			return err
		}
		if now.ID != old.ID || !known && i == 0 && len(p.mapped) == mostMapped {
			run.Forget = append(run.Forget, old.ID)
		} else {
			kept = append(kept, old)
		}
	}
	p.mapped = append(kept, a)
	if known {
		return nil
	}
	handle, err := p.device.Export(a.Base)
	run.Handle = &handle
	return err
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
	if p.inProcess() {
		p.staging = gpu.Allocation{Base: base}
		return nil
	}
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
		if piece.Counts, piece.Length = plan.Counts(j, nil); !call.Kind.PerRank() {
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
