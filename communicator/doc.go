// Package communicator gives a trainer one set of collective operations,
// whatever carries them. Get a [Comm] from package factory:
//
//	comm, err := factory.New(ctx, factory.WithArgs(os.Args[1:]))
//	...
//	defer comm.Close()
//	err = communicator.Allreduce(ctx, comm, histogram, communicator.Sum)
//
// # Collectives
//
// Every collective works in place, on any length from 0 up. All ranks of a Comm
// make the same calls in the same order, one at a time. Each call carries its
// number, kind, type, operator, root and length, and ranks that disagree all
// get [ErrMismatch]. So every collective also synchronises.
//
// Integer sums wrap, or give [ErrOverflow] where a backend cannot wrap. A float
// sum has the same bits on every rank, and in every run with the same layout.
// Min and Max return NaN if any input is NaN.
//
// # Failure
//
// A collective that fails, is cancelled or has invalid arguments fails its
// group for good, on all ranks, and leaves its buffer undefined. A lost peer or
// [Comm.Abort] fails all groups. Nothing writes to a buffer after its call has
// returned. Test errors with [errors.Is] against a [Code], and find the rank at
// fault with [errors.As] and an [*Error].
//
// # Backends
//
// Authors of a backend implement [Backend], serve it with package plugins, and
// check it with package commtest.
package communicator
