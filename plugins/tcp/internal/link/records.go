package link

import (
	"errors"
	"io"
	"os"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/encrypted"
)

const (
	// batch is how much is encrypted for one system call: several of TLS's records,
	// yet little enough to stay in the cache.
	batch = 128 << 10
	// batchRoom adds room for the records' headers and tags.
	batchRoom = batch + batch/8
)

// records carries a link's TLS records without blocking. TLS reads and writes its
// buffers, and it moves those to and from the socket. It holds each buffer only
// while that has bytes in it, since a rank has many links.
type records struct {
	link *Link
	tls  *encrypted.Conn

	sealed     *[]byte
	sent       int // of sealed
	sealedFrom int // how many of the caller's bytes that is

	arrived *[]byte
	read    int // of arrived
}

// send encrypts a batch, and writes what the socket has room for. It passes over
// the batch in out only once all is written, so no step ends with bytes left behind.
func (r *records) send(out *algorithms.Cursor) (int, error) {
	if r.sealed == nil {
		if err := r.seal(out.Rest()); err != nil {
			return 0, err
		}
	}
	n, err := r.link.vectors.write(r.link.fd, [][]byte{(*r.sealed)[r.sent:]})
	if err != nil {
		return 0, unlessBusy(err)
	}
	r.sent += n
	if r.sent < len(*r.sealed) {
		return 0, nil
	}
	bufpool.Bytes.Put(r.sealed)
	r.sealed = nil
	out.Skip(r.sealedFrom)
	return r.sealedFrom, nil
}

func (r *records) seal(parts [][]byte) error {
	r.sealed = bufpool.Bytes.Get(batchRoom)
	*r.sealed = (*r.sealed)[:0]
	r.sent, r.sealedFrom = 0, 0
	for _, part := range parts {
		n, err := r.tls.Write(part[:min(len(part), batch-r.sealedFrom)])
		r.sealedFrom += n
		if err != nil || r.sealedFrom == batch {
			return err
		}
	}
	return nil
}

// Write collects TLS's records. Any other than the caller's is an alert, after which
// the link is over.
func (r *records) Write(p []byte) (int, error) {
	if r.sealed != nil {
		*r.sealed = append(*r.sealed, p...)
	}
	return len(p), nil
}

// receive decrypts up to a batch of what has arrived, and returns how much that was.
func (r *records) receive(in *algorithms.Cursor) (total int, err error) {
	for in.Len() > 0 && total < batch {
		n, err := r.tls.Read(in.Rest()[0])
		in.Skip(n)
		total += n
		if errors.Is(err, errNothingYet) {
			break
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// errNothingYet is temporary, so TLS keeps the part of a record that it has.
var errNothingYet = os.ErrDeadlineExceeded

// Read gives TLS what has arrived.
func (r *records) Read(p []byte) (int, error) {
	if r.arrived == nil {
		if err := r.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, (*r.arrived)[r.read:])
	r.read += n
	if r.read == len(*r.arrived) {
		bufpool.Bytes.Put(r.arrived)
		r.arrived = nil
	}
	return n, nil
}

func (r *records) fill() error {
	buffer := bufpool.Bytes.Get(batchRoom)
	n, err := r.link.vectors.read(r.link.fd, [][]byte{*buffer})
	if n > 0 {
		*buffer = (*buffer)[:n]
		r.arrived, r.read = buffer, 0
		return nil
	}
	bufpool.Bytes.Put(buffer)
	switch {
	case err == nil:
		return io.EOF
	case unlessBusy(err) == nil:
		return errNothingYet
	default:
		return err
	}
}
