package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/timeline"
)

// batch is the operations of one call.
type batch struct {
	shape
	operations []operation
}

// fuser runs the agreed operations in as few calls as the threshold allows.
type fuser struct {
	e       *Engine
	track   *timeline.Track
	buffer  *communicator.Buffer[byte] // shared with the plugin, which saves the copy that fusing adds
	batches []batch
}

// run returns the bytes that the operations held.
func (f *fuser) run(operations []operation, threshold int) (bytes int, err error) {
	for _, b := range f.pack(operations, threshold) {
		if err := f.call(b); err != nil {
			return 0, err
		}
		f.e.complete(b.operations, nil)
		clear(b.operations)
		bytes += b.bytes
	}
	return bytes, nil
}

// pack fails the faulty operations, and deals the rest out to batches.
func (f *fuser) pack(operations []operation, threshold int) []batch {
	batches, open := f.batches[:0], map[shape]int{}
	for n, op := range operations {
		if op.err != nil {
			f.e.complete(operations[n:n+1], op.err)
			continue
		}
		key := op.shape
		key.bytes = 0
		if key.kind != communicator.KindAllreduce {
			key.element = communicator.Uint8 // what is only moved needs no type
		}
		i, found := open[key]
		if !found || threshold == 0 || batches[i].bytes+op.bytes > threshold {
			var spare []operation
			i = len(batches)
			if i < len(f.batches) {
				spare = f.batches[i].operations[:0]
			}
			batches = append(batches, batch{key, spare})
			if op.bytes < threshold { // else it goes alone, and the open batch stays open
				open[key] = i
			}
		}
		batches[i].bytes += op.bytes
		batches[i].operations = append(batches[i].operations, op)
	}
	f.batches = batches
	return batches
}

func (f *fuser) call(b batch) error {
	if op := b.operations[0]; len(b.operations) == 1 && op.handle != nil {
		return f.e.data.Do(f.e.ctx, b.call(), op.handle.buf)
	}
	buf, err := f.room(b.bytes)
	if err != nil {
		return err
	}
	f.copy("copy in", b, buf, (*communicator.Call).Input, func(fused, own []byte) {
		if own == nil {
			fillNeutral(fused, b.shape)
		}
		copy(fused, own)
	})
	if err := f.e.data.Do(f.e.ctx, b.call(), buf); err != nil {
		return err
	}
	f.copy("copy out", b, buf, (*communicator.Call).Output, func(fused, own []byte) { copy(own, fused) })
	return nil
}

// copy visits the wanted blocks of each operation, with their places in the fused
// buffer. That holds all of block 0, then all of block 1, as an allgather needs.
// Own is nil for an operation that a joined rank has not started.
func (f *fuser) copy(what string, b batch, buf []byte, wanted func(c *communicator.Call, rank, block int) bool, move func(fused, own []byte)) {
	f.track.Begin(what, timeline.Arg{Name: "operations", Value: len(b.operations)}, timeline.Arg{Name: "bytes", Value: b.bytes})
	defer f.track.End(nil)
	call, blocks := b.call(), 1
	if b.kind.PerRank() {
		blocks = f.e.data.Size()
	}
	for block := range blocks {
		if !wanted(&call, f.e.data.Rank(), block) {
			continue
		}
		rest := buf[block*(b.bytes/blocks):]
		for _, op := range b.operations {
			var own []byte
			n := op.bytes / blocks
			if op.handle != nil {
				own = op.handle.buf[block*n:][:n]
			}
			move(rest[:n], own)
			rest = rest[n:]
		}
	}
}

func (f *fuser) room(n int) (_ []byte, err error) {
	if f.buffer == nil || len(f.buffer.Slice()) < n {
		closeErr := f.close()
		f.buffer, err = communicator.Alloc[byte](f.e.data, max(64<<10, 1<<bits.Len(uint(max(n, 1)-1))))
		err = errors.Join(err, closeErr)
		if err != nil {
			// The others are already in the call, and learn of this when the group closes.
			return nil, fmt.Errorf("cannot get a fusion buffer of %d bytes: %w; lower the fusion threshold", n, err)
		}
	}
	return f.buffer.Slice()[:n], nil
}

func (f *fuser) close() error {
	buffer := f.buffer
	f.buffer = nil
	if buffer == nil {
		return nil
	}
	return buffer.Free()
}

// fillNeutral fills buf with the value that leaves a reduction unchanged, or else with zeros.
func fillNeutral(buf []byte, s shape) {
	width := s.element.Size()
	sign := uint64(1) << (8*width - 1)
	var least, greatest uint64 = 0, math.MaxUint64
	switch s.element {
	case communicator.Int8, communicator.Int16, communicator.Int32, communicator.Int64:
		least, greatest = sign, sign-1
	case communicator.Float16:
		least, greatest = 0xfc00, 0x7c00
	case communicator.BFloat16:
		least, greatest = 0xff80, 0x7f80
	case communicator.Float32:
		least, greatest = 0xff80<<16, 0x7f80<<16
	case communicator.Float64:
		least, greatest = 0xfff0<<48, 0x7ff0<<48
	default:
	}
	value := map[communicator.Operator]uint64{communicator.Min: greatest, communicator.Max: least, communicator.And: math.MaxUint64}[s.operator]
	for n := copy(buf, binary.LittleEndian.AppendUint64(nil, value)[:width]); n < len(buf); {
		n += copy(buf[n:], buf[:n])
	}
}
