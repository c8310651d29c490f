//go:build !linux

package channel

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func newMemory() (*memory, error) { return nil, nil }

func discard(data []byte) error { return unix.Munmap(data) }

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
