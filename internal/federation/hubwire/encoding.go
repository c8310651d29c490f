package hubwire

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/fedcomm/fedcomm/communicator"
)

var le = binary.LittleEndian

func (f *Frame) appendHead(head []byte) []byte {
	head = append(head, byte(f.Kind), byte(f.Method), byte(f.Type), byte(f.Operator))
	head = le.AppendUint32(head, uint32(len(f.Body.Bytes)))
	head = le.AppendUint32(le.AppendUint32(head, uint32(f.Peer)), uint32(f.Credit))
	head = le.AppendUint64(le.AppendUint64(le.AppendUint64(head, f.Stream), f.Index), f.Ack)
	head = append(append(head, f.Call[:]...), f.MAC[:]...)
	return le.AppendUint64(le.AppendUint64(head, f.Tag[0]), f.Tag[1])
}

// parseHead returns a frame without its body, and the body's length.
func parseHead(head *[headSize]byte) (Frame, uint32) {
	return Frame{
		Kind: Kind(head[0]), Method: Method(head[1]), Type: communicator.Type(head[2]), Operator: communicator.Operator(head[3]),
		Peer: int(le.Uint32(head[8:])), Credit: int(le.Uint32(head[12:])),
		Stream: le.Uint64(head[16:]), Index: le.Uint64(head[24:]), Ack: le.Uint64(head[32:]),
		Claim: Claim{communicator.Header(head[40:72]), [16]byte(head[72:88])},
		Tag:   Tag{le.Uint64(head[88:]), le.Uint64(head[96:])},
	}, le.Uint32(head[4:])
}

// readFrame reads the body straight into its buffer. head is scratch space.
func readFrame(r io.Reader, head *[headSize]byte) (Frame, error) {
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Frame{}, err
	}
	f, length := parseHead(head)
	if length > MaxBody {
		return Frame{}, fmt.Errorf("a frame has a body of %d bytes, past the limit of %d", length, MaxBody)
	}
	f.Body = NewBuffer(int(length))
	if _, err := io.ReadFull(r, f.Body.Bytes); err != nil {
		f.Body.Free()
		return Frame{}, err
	}
	return f, nil
}
