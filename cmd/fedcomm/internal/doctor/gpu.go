package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// checkGPU says what device calls would use under a communicator of that kind, as
// far as this machine decides it.
func (e *exam) checkGPU(ctx context.Context, kind string) {
	if _, err := gpu.CUDA.List(); err != nil {
		if kind == "nccl" {
			e.fail("gpu", err)
		} else {
			cause, _, _ := strings.Cut(err.Error(), "; ")
			e.pass("gpu", "only calls on device memory need one, and fedcomm train makes none; here %s", cause)
		}
		return
	}
	dev, err := e.openAlone(ctx, "local")
	if err != nil {
		e.reportGPUProblem(kind, "device calls would fail", err)
		return
	}
	e.pass("gpu", "this rank drives GPU %d (%s), with a driver for CUDA %s", dev.Ordinal, dev.Map.Devices[0].Name, dev.Map.Ranks[0].Driver)
	reason := e.reasonForAdapter(kind)
	if reason != "" {
		e.pass("gpu", "device calls would use the adapter, because %s", reason)
		return
	}
	dev, err = e.openAlone(ctx, "nccl")
	switch {
	case err != nil:
		e.reportGPUProblem(kind, "device calls would use the adapter", err)
	case kind == "nccl":
		e.pass("gpu", "device calls would use NCCL %s, which starts here", dev.Map.Ranks[0].NCCL)
	default:
		e.pass("gpu", "device calls would use NCCL %s, which starts here, if every rank has it and a GPU of its own, and otherwise the adapter", dev.Map.Ranks[0].NCCL)
		if kind == "tcp" && e.values[settings.Encryption].Text != "off" {
			e.print("", "", "between hosts they would use the adapter, because tcp encrypts and NCCL does not")
		}
	}
}

// reasonForAdapter returns what rules NCCL out before it is tried, if anything does.
func (e *exam) reasonForAdapter(kind string) string {
	transport := e.values[settings.DeviceTransport]
	switch {
	case kind == "nccl":
		return ""
	case kind == "federated":
		return "in a federation nothing may bypass the hub"
	case transport.Text == "adapter":
		return transport.Source + " says so"
	case kind == "local" || e.values.Int(settings.WorldSize, 0) == 1:
		return "there is only one rank"
	}
	return ""
}

// reportGPUProblem fails only the communicator that cannot do without NCCL.
func (e *exam) reportGPUProblem(kind, outcome string, err error) {
	// The trial ran under nccl, whose last resort is no remedy for NCCL itself.
	cause := strings.TrimSuffix(err.Error(), "; COMMUNICATOR=tcp works without NCCL")
	if kind == "nccl" {
		e.fail("gpu", fmt.Errorf("device calls would fail, because %s", cause))
	} else {
		e.warn("gpu", "%s, because %s", outcome, cause)
	}
}

// openAlone opens the GPU in a job of one rank, and closes it again. The job has
// none of the real one's settings that could make it dial or listen.
func (e *exam) openAlone(ctx context.Context, kind string) (dev *factory.DeviceComm, err error) {
	alone := map[string]string{settings.Type: kind, settings.Rank: "0", settings.WorldSize: "1"}
	for _, name := range slices.Concat(settings.ForNCCL, []string{settings.Device, settings.DeviceTransport, settings.LocalRank, settings.NCCLMapping}) {
		if value, ok := e.values[name]; ok {
			alone[name] = value.Text
		}
	}
	environment := slices.DeleteFunc(slices.Clone(e.sources.Environment), settings.IsArgument)
	comm, err := factory.New(ctx, factory.WithSettings(alone), factory.WithEnvironment(environment), factory.WithLogger(hclog.NewNullLogger()))
	if err != nil {
		return nil, err
	}
	dev, err = factory.Device(ctx, comm, factory.DefaultDevice)
	return dev, cmp.Or(err, comm.Close())
}
