// Package nccl is the backend for a cluster of GPUs. Calls on device memory go
// through NCCL, and all others through the tcp backend, whose settings it takes.
// Importing it links the plugin into a program; without that, the factory starts
// the one in the fedcomm command.
//
// The plugin maps the trainer's device memory by CUDA IPC, so NCCL runs outside
// the trainer's process, where a hang can be ended by killing it.
package nccl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	_ "github.com/fedcomm/fedcomm/adapter/cuda" // supplies gpu.CUDA
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/gpu/ncclclient"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/affinity"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
	"github.com/fedcomm/fedcomm/plugins/tcp"
)

func init() { plugins.Register("nccl", New) }

const (
	// tellLimit is how long a rank that cannot run NCCL waits to tell the others so.
	tellLimit = 5 * time.Second
	// stopLimit is how long NCCL has to stop, where nothing can kill it.
	stopLimit = 3 * time.Second
	// linger is how long the host waits for Abort before it kills the plugin.
	linger = 3500 * time.Millisecond
	// closeLimit is how long Close waits for NCCL, whose work is done by then.
	closeLimit = 1500 * time.Millisecond
)

// host is what the tcp backend offers.
type host interface {
	communicator.Backend
	communicator.Collectives
	keyvalue.Store
}

type backend struct {
	host
	log       hclog.Logger
	inProcess bool
	streams   int
	gpus      []gpu.Info
	worker    *worker
	ids       idStore
}

// New loads the NVIDIA driver and NCCL, and joins the job as the tcp backend does.
// Programs reach it through package factory, with COMMUNICATOR=nccl.
func New(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	b := &backend{log: cmp.Or(config.Logger, hclog.NewNullLogger()), inProcess: config.InProcess}
	core, err := strconv.Atoi(config.Settings[settings.DeviceCore])
	if err != nil {
		core = affinity.Anywhere // the factory has refused any value but a number
	}
	b.streams, err = strconv.Atoi(config.Settings[settings.NCCLStreams])
	if err != nil {
		b.streams = 1
	}
	if !config.InProcess {
		setEnvironment(b.streams)
	}
	var l *library
	err = affinity.Run(core, func() (err error) {
		b.gpus, err = gpu.CUDA.List()
		if err == nil {
			l, err = load(config.Settings)
		}
		return err
	})
	if err != nil {
		return nil, refuse(ctx, config, err)
	}
	joined, err := tcp.New(ctx, config)
	if err != nil {
		return nil, err
	}
	b.host, b.worker = joined.(host), newWorker(l, core)
	b.ids = idStore{store: b.host, limit: cmp.Or(config.JoinTimeout, settings.ClusterJoinTimeout), make: b.newID}
	return b, nil
}

// refuse tells the ranks that turn up soon why this one cannot take part.
func refuse(ctx context.Context, config plugins.Config, problem error) error {
	if config.Size < 2 || config.Rank < 0 {
		return communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank, "nccl cannot run here: %v", problem)
	}
	cause := communicator.Errorf(communicator.ErrUnsupported, config.Rank, "nccl cannot run on rank %d: %v", config.Rank, problem)
	ctx, cancel := context.WithTimeout(ctx, tellLimit)
	defer cancel()
	if joined, err := tcp.New(ctx, config); err == nil {
		joined.Abort(cause)
		_ = joined.Close() // the first failure is the one to report
	}
	return cause
}

func (b *backend) Info() communicator.Info {
	info := b.host.Info()
	info.Name, info.Linger = "nccl", linger
	info.Encrypts = false // NCCL's own connections are in the clear
	info.Facts = map[string]string{"cuda_driver": b.gpus[0].Driver, "nccl": b.worker.nccl.version}
	return info
}

func (b *backend) Extend(ctx context.Context, text, reply []byte) (int, error) {
	var r ncclclient.Request
	err := json.Unmarshal(text, &r)
	if r.Version != ncclclient.Version {
		return 0, communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank,
			"the nccl plugin takes requests of version %d, and got one of version %d; use the same version of fedcomm for the program and the plugin", ncclclient.Version, r.Version)
	}
	w := b.worker
	switch {
	case err != nil:
	case r.Probe != nil:
		if err := w.nccl.checkStreams(b.streams); err != nil {
			return 0, err
		}
		return copy(reply, w.nccl.version), w.do(ctx, func(context.Context) error { return w.choose(b.gpus, *r.Probe) })
	case r.Prepare != nil:
		return 0, w.do(ctx, func(context.Context) error { return w.prepare(*r.Prepare) })
	case r.NewID != nil:
		id, err := b.newID(ctx)
		return copy(reply, id.bytes[:]), err
	case r.Open != nil:
		return 0, b.open(ctx, r.Open)
	case r.Run != nil:
		return 0, b.run(ctx, r.Run)
	case r.Close != nil:
		return 0, w.do(ctx, func(context.Context) error { return w.closeClique(*r.Close) })
	}
	return 0, errMalformed
}

var errMalformed = communicator.Errorf(communicator.ErrInvalid, communicator.NoRank, "the nccl plugin got a request that makes no sense; reach it through factory.Device")

func (b *backend) newID(ctx context.Context) (uniqueID, error) {
	id := new(uniqueID)
	if err := b.worker.do(ctx, func(context.Context) error { return b.worker.newID(id) }); err != nil {
		return uniqueID{}, err
	}
	return *id, nil
}

func (b *backend) open(ctx context.Context, o *ncclclient.Open) (err error) {
	if o.Rank < 0 || o.Rank >= len(o.Devices) || len(o.IDs) != 0 && len(o.IDs) != b.streams*ncclclient.IDSize {
		return errMalformed
	}
	ids := make([]uniqueID, b.streams)
	for stream := range ids {
		if len(o.IDs) > 0 {
			copy(ids[stream].bytes[:], o.IDs[stream*ncclclient.IDSize:])
		} else {
			key := cliqueKey{o.Devices, o.Clique, stream}
			defer b.ids.forget(key) // it is spent once its communicator exists
			ids[stream], err = b.ids.get(ctx, key, o.Rank)
		}
		if err != nil {
			return err
		}
	}
	return b.worker.do(ctx, func(ctx context.Context) error { return b.worker.openClique(ctx, o, ids) })
}

// run does not return a cancelled call while NCCL could still write to its buffer.
func (b *backend) run(ctx context.Context, r *ncclclient.Run) error {
	err := b.worker.do(ctx, func(ctx context.Context) error { return b.worker.run(ctx, r) })
	if err != nil && ctx.Err() != nil {
		b.halt()
	}
	return err
}

// halt stops NCCL for good, and waits until its kernels have ended. If that hangs,
// the host kills this process.
func (b *backend) halt() {
	limit := time.Hour
	if b.inProcess {
		limit = stopLimit
	}
	if !b.worker.stop(b.worker.quiet.Done(), limit) {
		b.log.Error("NCCL does not stop, and may still write to the buffer of its last call; end this process, and turn COMMUNICATOR_IN_PROCESS off")
	}
}

func (b *backend) Abort(cause *communicator.Error) {
	b.host.Abort(cause)
	b.halt()
}

func (b *backend) Close() error {
	stopped := make(chan bool, 1)
	go func() { stopped <- b.worker.stop(b.worker.stopped, closeLimit) }()
	err := b.host.Close()
	if !<-stopped {
		b.log.Debug("leaving NCCL before it has stopped")
		return err
	}
	return errors.Join(err, b.worker.err)
}
