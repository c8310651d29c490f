package federated

import "github.com/fedcomm/fedcomm/communicator"

// HoldAtMost lowers the chunks that a backend holds, so that a short call passes that limit.
func HoldAtMost(backend communicator.Backend, chunks int) { backend.(*party).info.Window = chunks }
