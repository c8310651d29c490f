package factory

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/gpu/ncclclient"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/affinity"
)

// DefaultDevice asks for the GPU that this rank already drives, or else the one
// in COMMUNICATOR_DEVICE, or else the one that its local rank points to.
const DefaultDevice = -1

// DeviceComm is a device communicator, and what its ranks agreed on.
type DeviceComm struct {
	*adapter.Comm
	// Ordinal is this rank's GPU, among those that it can see.
	Ordinal int
	// Transport is "nccl" or "adapter", on every rank, and Reason says why.
	Transport, Reason string
	Map               DeviceMap
}

// Device returns the device communicator of comm, which is a world from [New] or
// one of its groups. The first call for each comm is a collective, in which the
// ranks agree on the best transport that the deployment allows. Closing comm
// closes the result. A rank drives one GPU, in all its groups.
//
// The program must import package adapter/cuda.
func Device(ctx context.Context, comm *communicator.Comm, ordinal int) (*DeviceComm, error) {
	d, ok := comm.Value(devicesKey{}).(*devices)
	if !ok {
		return nil, communicator.Invalidf("this communicator is not from factory.New; use that, with COMMUNICATOR=local for a world of one, or call adapter.New")
	}
	d.mu.Lock()
	made := d.made[comm]
	d.mu.Unlock()
	if made != nil {
		if ordinal != DefaultDevice && ordinal != made.Ordinal {
			return nil, secondGPU(made.Ordinal, ordinal)
		}
		return made, nil
	}
	made, err := d.make(ctx, comm, ordinal)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	d.made[comm] = made
	d.mu.Unlock()
	return made, comm.OnClose(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.made, comm)
		return nil
	})
}

func secondGPU(driven, asked int) error {
	return communicator.Invalidf("this rank drives GPU %d, and cannot also drive GPU %d; start one rank for each GPU", driven, asked)
}

// devices is a world's GPU state, which stays empty until [Device] is called.
type devices struct {
	values      settings.Values
	environment []string

	mu     sync.Mutex
	made   map[*communicator.Comm]*DeviceComm
	info   gpu.Info
	device gpu.Device
	nccl   *ncclclient.Plugin
}

type devicesKey struct{}

// attachDevices gives a new world its GPU state, which ends with it.
func attachDevices(world *communicator.Comm, values settings.Values, environment []string) error {
	d := &devices{values: values, environment: environment, made: map[*communicator.Comm]*DeviceComm{}}
	world.SetValue(devicesKey{}, d)
	return world.OnClose(d.close)
}

func (d *devices) close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.nccl != nil {
		err = d.nccl.Close()
	}
	if d.device != nil {
		err = errors.Join(err, d.device.Close())
	}
	return err
}

func (d *devices) make(ctx context.Context, comm *communicator.Comm, ordinal int) (*DeviceComm, error) {
	topology, err := comm.Topology(ctx)
	if err != nil {
		return nil, err
	}
	mine := d.prepare(ctx, comm, ordinal, topology)
	cards, err := exchangeCards(ctx, comm, mine)
	if err != nil {
		return nil, err
	}
	made := &DeviceComm{Ordinal: mine.Ordinal, Map: newDeviceMap(cards, topology.Hosts)}
	made.Transport, made.Reason, err = choose(comm, cards, made.Map)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	device, nccl := d.device, d.nccl
	d.mu.Unlock()
	var options adapter.Options
	level := hclog.Info
	if made.Transport == transportNCCL {
		var names []string
		for _, c := range cards {
			names = append(names, c.UUID)
		}
		options.Direct, err = nccl.Open(ctx, comm, names)
		if failure, ok := errors.AsType[*ncclclient.StartError](err); ok {
			level = hclog.Warn
			obstacle := blame(comm, communicator.ErrUnsupported, failure.Rank, "NCCL cannot start on %s: %v", comm.Describe(failure.Rank), failure)
			made.Transport, made.Reason, err = withoutNCCL(comm, obstacle)
		}
		if err != nil {
			return nil, err
		}
	}
	made.Comm, err = adapter.New(ctx, comm, device, options)
	if err != nil {
		return nil, err
	}
	comm.Options().Logger.Log(level, "device calls use "+made.Transport, "reason", made.Reason, "gpu", made.Ordinal)
	return made, nil
}

// prepare readies this rank as far as it can. What goes wrong goes on its card,
// so that every rank hears of it.
func (d *devices) prepare(ctx context.Context, comm *communicator.Comm, ordinal int, topology communicator.Topology) card {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.bind(comm, ordinal, topology.LocalRank); err != nil {
		return card{Problem: err.Error(), Invalid: errors.Is(err, communicator.ErrInvalid)}
	}
	mine := card{
		Info: d.info, Streams: d.values.Int(settings.NCCLStreams, 1), HostID: d.variable("NCCL_HOSTID"),
		Adapter:   d.values[settings.DeviceTransport].Text == transportAdapter,
		Encrypted: comm.Info().Encrypts, Machine: machineID(),
	}
	name := comm.Info().Name
	ruledOut := mine.Adapter || comm.Size() == 1 || mine.Encrypted && len(topology.Leaders) > 1
	if comm.Info().Isolated || name != "nccl" && ruledOut {
		return mine
	}
	if err := d.startNCCL(ctx, comm, mine.Streams); err != nil {
		mine.NoNCCL = err.Error()
	} else {
		mine.NCCL = d.nccl.Version
	}
	return mine
}

func (d *devices) variable(name string) (value string) {
	for _, pair := range d.environment {
		if text, ok := strings.CutPrefix(pair, name+"="); ok {
			value = text
		}
	}
	return value
}

// bind opens this rank's GPU, unless it has.
func (d *devices) bind(comm *communicator.Comm, ordinal, localRank int) error {
	if d.device != nil {
		if ordinal != DefaultDevice && ordinal != d.info.Ordinal {
			return secondGPU(d.info.Ordinal, ordinal)
		}
		return nil
	}
	return affinity.Run(d.values.Int(settings.DeviceCore, affinity.Anywhere), func() error {
		all, err := gpu.CUDA.List()
		if err != nil {
			return err
		}
		if ordinal == DefaultDevice {
			ordinal = d.values.Int(settings.Device, DefaultDevice)
		}
		if ordinal == DefaultDevice {
			// Two groups on one machine would both start from GPU 0.
			if _, told := d.values[settings.LocalRank]; !told && comm.Size() < comm.Info().Size && len(all) > 1 {
				return communicator.Invalidf("a group cannot tell which GPU is free; ask for the world's device communicator first, or give an ordinal")
			}
			ordinal = d.values.Int(settings.LocalRank, localRank) % len(all)
		}
		d.device, err = gpu.CUDA.Open(ordinal)
		if err == nil {
			d.info = all[ordinal]
		}
		return err
	})
}

// startNCCL reaches the nccl plugin, unless it has. Under another communicator
// that takes a second plugin process, in a world of its own.
func (d *devices) startNCCL(ctx context.Context, comm *communicator.Comm, streams int) (err error) {
	if d.nccl != nil {
		return nil
	}
	options := ncclclient.Options{
		Streams:    streams,
		StartLimit: cmp.Or(d.values.Duration(settings.JoinTimeout), settings.ClusterJoinTimeout),
		Store:      comm.Info().Name == "nccl",
		Copy:       d.values[settings.NCCLMapping].Text != "on", // NVIDIA leaves it undefined to free memory that another process has mapped
	}
	var link *communicator.Comm
	if options.Store {
		link, err = comm.Group(ctx, "nccl plugin", []int{comm.Rank()})
	} else {
		link, err = d.startHelper(ctx, comm.Options())
	}
	if err == nil {
		d.nccl, err = ncclclient.Connect(ctx, link, d.device, d.info.UUID, options)
	}
	return err
}

func (d *devices) startHelper(ctx context.Context, options communicator.Options) (*communicator.Comm, error) {
	values := maps.Clone(d.values)
	maps.DeleteFunc(values, func(name string, _ settings.Value) bool { return !slices.Contains(settings.ForNCCL, name) })
	values[settings.Type] = settings.Value{Text: "nccl", Source: "the plugin for device calls"}
	config := configure(values, options)
	config.Rank, config.Size = 0, 1
	backend, err := join(ctx, values, d.environment, config)
	if err != nil {
		return nil, err
	}
	return communicator.New(ctx, backend, communicator.Options{Timeout: options.Timeout, Logger: options.Logger})
}
