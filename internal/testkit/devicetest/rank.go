package devicetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/oracle"
)

// GPU is a device that tests can put data on.
type GPU interface {
	adapter.Device
	Alloc(n int) (adapter.Pointer, error)
	Free(p adapter.Pointer) error
	Write(to adapter.Pointer, from []byte) error
	Read(to []byte, from adapter.Pointer) error
}

// Subject is a kind of device communicator to test.
type Subject struct {
	Job  Job // but for its size
	GPU  GPU // shared by all ranks
	Open func(ctx context.Context, host *communicator.Comm) (*adapter.Comm, error)
}

// Rank is one rank of a job under test.
type Rank struct {
	Subject
	Host   *communicator.Comm
	Device *adapter.Comm
}

// Each starts a job, and calls f on all its ranks at once. An error aborts the
// job, so that it leaves no rank waiting.
func (s Subject) Each(t *testing.T, size int, f func(ctx context.Context, r Rank) error) {
	t.Helper()
	s.Job.Size = size
	hosts, ranks := s.Job.Start(t), make([]Rank, size)
	step := func(f func(rank int) error) {
		t.Helper()
		err := commtest.Each(size, func(rank int) error {
			err := f(rank)
			if err != nil {
				hosts[rank].Abort(errors.New("its check failed"))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	step(func(rank int) (err error) {
		ranks[rank] = Rank{Subject: s, Host: hosts[rank]}
		ranks[rank].Device, err = s.Open(t.Context(), hosts[rank])
		return err
	})
	step(func(rank int) error { return f(t.Context(), ranks[rank]) })
}

// Group is this rank in a group, or with no ranks given in a group of all.
func (r Rank) Group(ctx context.Context, name string, ranks ...int) (_ Rank, err error) {
	if ranks == nil {
		ranks = r.Host.Membership().Ranks
	}
	r.Host, err = r.Host.Group(ctx, name, ranks)
	if err == nil {
		r.Device, err = r.Open(ctx, r.Host)
	}
	return r, err
}

// Call makes up a call, with blocks of very different lengths where it may.
func (r Rank) Call(kind communicator.Kind, t communicator.Type, op communicator.Operator, length int) communicator.Call {
	size := r.Host.Size()
	call := communicator.Call{Kind: kind, Type: t, Operator: op, Length: length, Root: length % size}
	switch {
	case kind == communicator.KindAllgather || kind.PerRank() && length%(2*size) == 0:
		call.Counts = slices.Repeat([]int{(length + size - 1) / size}, size)
		call.Length = call.Counts[0] * size
	case kind.PerRank():
		call.Counts = make([]int, size)
		call.Counts[length%size] += length / 5
		call.Counts[(length+1)%size] += length - length/5
	}
	return call
}

// Sum is an allreduce of that many int64.
func Sum(length int) communicator.Call {
	return communicator.Call{Kind: communicator.KindAllreduce, Type: communicator.Int64, Operator: communicator.Sum, Length: length}
}

// margin is the space that CheckAt needs on each side of a buffer.
const margin = 72

// Check makes a call in an allocation of its own, and checks the result.
func (r Rank) Check(ctx context.Context, call communicator.Call) error {
	p, err := r.GPU.Alloc(max(call.Length*call.Type.Size(), 0) + 2*margin)
	if err != nil {
		return err
	}
	return errors.Join(r.CheckAt(ctx, call, p), r.GPU.Free(p))
}

// CheckAt makes a call in the memory at p, and checks the result and the margins.
func (r Rank) CheckAt(ctx context.Context, call communicator.Call, p adapter.Pointer) error {
	s := oracle.New(call, r.Host.Rank(), r.Host.Size())
	guard := bytes.Repeat([]byte{0xa5}, margin)
	space := slices.Concat(guard, make([]byte, call.Length*call.Type.Size()), guard)
	buf := space[margin : len(space)-margin]
	s.Fill(buf)
	if err := r.GPU.Write(p, space); err != nil {
		return err
	}
	if err := r.Device.Do(ctx, call, p+margin, adapter.DefaultStream); err != nil {
		return err
	}
	if err := r.GPU.Read(space, p); err != nil {
		return err
	}
	if wrong := s.Wrong(buf); wrong > 0 {
		return fmt.Errorf("%v, counts %v: %d elements are wrong", call.Header(), call.Counts, wrong)
	}
	if !bytes.HasPrefix(space, guard) || !bytes.HasSuffix(space, guard) {
		return fmt.Errorf("%v wrote outside its buffer", call.Header())
	}
	return nil
}

// Holding puts values on the device, calls f with them, and reads them back.
func Holding[T communicator.Element](r Rank, values []T, f func(buf adapter.Buffer) error) error {
	host := reduce.Bytes(values)
	p, err := r.GPU.Alloc(len(host))
	if err != nil {
		return err
	}
	err = r.GPU.Write(p, host)
	if err == nil {
		err = f(adapter.Buffer{Pointer: p, Len: len(values), Type: communicator.TypeOf[T]()})
	}
	return errors.Join(err, r.GPU.Read(host, p), r.GPU.Free(p))
}
