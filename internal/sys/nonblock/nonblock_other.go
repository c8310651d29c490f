//go:build !linux

package nonblock

import "io"

// Wrap returns c.
func Wrap(c io.ReadWriter) io.ReadWriter { return c }
