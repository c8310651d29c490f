//go:build mpi

// Command fedcomm-plugin-mpi serves COMMUNICATOR=mpi. `make plugin-mpi` builds it.
package main

// #include <stdlib.h>
import "C"

import (
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/mpi"
)

func main() {
	plugins.Serve(mpi.New)
	// MPICH takes leave of its launcher in an exit handler, which Go's exit would skip.
	C.exit(0)
}
