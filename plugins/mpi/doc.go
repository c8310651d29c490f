// Package mpi is the backend that runs on a site's MPI library. It needs cgo and
// the build tag mpi; `make plugin-mpi` builds it as fedcomm-plugin-mpi.
//
// MPI's tuned collectives block, cannot be cancelled, and trust every rank to
// make the same call. So each chunk first passes a gate: a non-blocking
// reduction of the call's header, which a rank may stop waiting for. Once the
// gate opens, every rank has its data ready and makes the blocking call. A rank
// that gave up at the gate still makes it, on a copy, so that nobody is stranded.
//
// Messages, failures, farewells and heartbeats travel as notes on a second MPI
// communicator. MPI has nothing to sleep on, so whoever waits polls it.
package mpi
