//go:build !linux

package link

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// CanShare reports whether this system has links through shared memory.
const CanShare = false

type vectors struct{}

func (vectors) write(fd int, parts [][]byte) (int, error) {
	return unix.Writev(fd, parts[:min(len(parts), mostVectors)])
}

func (vectors) read(fd int, parts [][]byte) (int, error) {
	return unix.Readv(fd, parts[:min(len(parts), mostVectors)])
}

// NewMemory returns the memory for one link.
func NewMemory() (*os.File, error) { return nil, errors.ErrUnsupported }
