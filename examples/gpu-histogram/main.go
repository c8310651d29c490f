// Gpu-histogram sums gradient histograms that are held on the GPU. It runs
// unchanged under nccl, tcp and federated:
//
//	go build -o gpu-histogram ./examples/gpu-histogram
//	COMMUNICATOR=tcp fedcomm run -n 2 ./gpu-histogram
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/adapter/cuda"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	_ "github.com/fedcomm/fedcomm/plugins/nccl" // so that NCCL needs no fedcomm on PATH
)

const rows, bins = 100_000, 256

// bin holds integers, so that its sums do not depend on how the rows are split.
type bin struct{ Gradient, Rows int64 }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	comm, err := factory.New(ctx, factory.WithArgs(os.Args[1:]))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, comm.Close()) }()
	dev, err := factory.Device(ctx, comm, factory.DefaultDevice)
	if err != nil {
		return err
	}

	// A real trainer builds its histogram with a kernel. This one builds it on the
	// host, from every Size-th row of a made-up table, and copies it up.
	histogram := make([]bin, bins)
	for row := comm.Rank(); row < rows; row += comm.Size() {
		b := &histogram[row*31%bins]
		b.Gradient += int64(row%7 - 3)
		b.Rows++
	}
	bytes, err := binary.Append(nil, binary.LittleEndian, histogram)
	if err != nil {
		return err
	}
	gpu, err := cuda.Open(dev.Ordinal)
	if err != nil {
		return err
	}
	defer gpu.Close() // the last to close the GPU frees its memory
	p, err := gpu.Alloc(len(bytes))
	if err != nil {
		return err
	}
	if err := gpu.Write(p, bytes); err != nil {
		return err
	}

	buf := adapter.Buffer{Pointer: p, Len: 2 * bins, Type: communicator.Int64}
	if err := dev.Allreduce(ctx, buf, communicator.Sum, adapter.DefaultStream); err != nil {
		return err
	}

	if err := gpu.Read(bytes, p); err != nil {
		return err
	}
	if _, err := binary.Decode(bytes, binary.LittleEndian, histogram); err != nil {
		return err
	}
	var total bin
	for _, b := range histogram {
		total.Gradient += b.Gradient
		total.Rows += b.Rows
	}
	if comm.Rank() == 0 {
		fmt.Printf("summed by %s: %d rows, gradient %d\n", dev.Transport, total.Rows, total.Gradient)
	}
	return nil
}
