//go:build !linux

package child

import (
	"os"
	"syscall"
)

// LimitsMemory says whether this system enforces [Process.Memory].
const LimitsMemory = false

func self() (string, error) { return os.Executable() }

func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func withMemory(command []string, _ int64) []string { return command }
