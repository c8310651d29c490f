package engine

import (
	"encoding/binary"
	"errors"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	// protocolVersion covers all that engines send each other.
	protocolVersion = 1
	// helloFields is the length of the first call in every version, so that any two can compare theirs.
	helloFields = 16
)

// flags are a rank's state in a cycle.
type flags byte

const (
	hasNews    flags = 1 << iota // it has started an operation, or joined, since the last cycle
	hasMisses                    // some of its requests are not in the cache
	hasJoined                    // it waits for the others to join
	isClosing                    // Close was called
	isStalled                    // it wants to know who holds it up
	isOverdue                    // its first request, or else its join, has waited past the timeout
	needsLists = hasMisses | hasJoined | isClosing | isStalled | isOverdue
)

// report is all that a rank has waiting, oldest first.
//
// Encoded, it is the flags in one byte, the setting in three, and then each request:
// its slot plus one as a varint; or else a zero, the kind, type, operator and length
// of the name in one byte each, the name, and the root and the bytes as varints.
type report struct {
	flags    flags
	setting  setting // only rank 0's counts
	requests []request
}

const headerSize = 1 + len(setting{})

func (r *report) encode(b []byte, c *cache) []byte {
	b = append(append(b, byte(r.flags)), r.setting[:]...)
	for _, q := range r.requests {
		if slot, ok := c.find(q); ok {
			b = binary.AppendUvarint(b, uint64(slot)+1)
			continue
		}
		b = append(b, 0, byte(q.kind), byte(q.element), byte(q.operator), byte(len(q.name)))
		b = binary.AppendVarint(append(b, q.name...), int64(q.root))
		b = binary.AppendVarint(b, int64(q.bytes))
	}
	return b
}

var errMalformed = errors.New("malformed")

func (r *report) decode(b []byte, c *cache) error {
	if len(b) < headerSize {
		return errMalformed
	}
	r.flags, r.setting, r.requests = flags(b[0]), setting(b[1:]), r.requests[:0]
	for b = b[headerSize:]; len(b) > 0; {
		slot, n := binary.Uvarint(b)
		if n <= 0 {
			return errMalformed
		}
		q, ok := c.at(slot - 1)
		b = b[n:]
		if slot == 0 {
			q, b, ok = decodeRequest(b)
		}
		if !ok || len(r.requests) == maxOutstanding {
			return errMalformed
		}
		r.requests = append(r.requests, q)
	}
	return nil
}

func decodeRequest(b []byte) (q request, rest []byte, ok bool) {
	if len(b) < 4 || b[3] == 0 || b[3] > maxName || len(b) < 4+int(b[3]) {
		return q, nil, false
	}
	q.kind, q.element, q.operator = communicator.Kind(b[0]), communicator.Type(b[1]), communicator.Operator(b[2])
	q.name, b = string(b[4:4+int(b[3])]), b[4+int(b[3]):]
	for _, field := range []*int{&q.root, &q.bytes} {
		value, n := binary.Varint(b)
		if n <= 0 {
			return q, nil, false
		}
		*field, b = int(value), b[n:]
	}
	return q, b, q.bytes >= 0
}
