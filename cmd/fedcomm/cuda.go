//go:build !nocuda

package main

// This links the nccl plugin and the CUDA driver's binding, and with them the C
// library. The nocuda tag leaves them out, for a static binary.
import _ "github.com/fedcomm/fedcomm/plugins/nccl"
