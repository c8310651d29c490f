package channel

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// memory is the file that host and plugin share. Only the host changes its
// size, and only upwards: a freed region becomes a hole, and is never reused.
type memory struct {
	file *os.File
	size int64
}

func (m *memory) mapRegion(offset int64, size int) ([]byte, error) {
	return unix.Mmap(int(m.file.Fd()), offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// grow adds a zeroed region of at least size bytes. Pages take memory only once touched.
func (m *memory) grow(size int) (offset int64, data []byte, err error) {
	page := os.Getpagesize()
	size = (size + page - 1) / page * page
	offset = m.size
	err = m.file.Truncate(offset + int64(size))
	if err == nil {
		m.size += int64(size)
		data, err = m.mapRegion(offset, size)
	}
	if err != nil {
		return 0, nil, fmt.Errorf("cannot map %d bytes for the plugin: %w; raise this process's limits on memory and file size, or set COMMUNICATOR_PLUGIN_CHANNEL=grpc", size, err)
	}
	return offset, data, nil
}
