package tcp

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
)

// A control link carries frames: a kind in 1 byte, a tag in 8 and a length in 4,
// little-endian, and then that many bytes.
type frameKind byte

const (
	frameMessage  frameKind = iota + 1 // one Send, under its tag
	frameCredit                        // the cost of a message that was received, in 4 bytes
	frameGoodbye                       // the last frame on a connection
	frameNotice                        // a notice, in JSON like those that follow
	frameProgress                      // from rank 0: the progress of the rendezvous
	frameGroup                         // a monitor.Message of the group in the tag; an empty one asks for its news
	frameRequest                       // a request to rank 0's store, numbered by the tag
	frameReply                         // from rank 0: the reply
	frameKinds
)

const (
	frameHead    = 13
	longestFrame = 4 << 20 // the addresses of the largest world fit
)

type frame struct {
	kind frameKind
	tag  uint64
	body []byte
}

// pooled reports whether frames of this kind, which are many and have one reader each, are recycled.
func (k frameKind) pooled() bool { return k == frameMessage || k == frameCredit }

func encodeFrame(kind frameKind, tag uint64, body []byte) []byte {
	buf := append((*bufpool.Bytes.Get(frameHead + len(body)))[:0], byte(kind))
	buf = binary.LittleEndian.AppendUint64(buf, tag)
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(body)))
	return append(buf, body...)
}

func encodeJSON(kind frameKind, tag uint64, value any) []byte {
	body, _ := json.Marshal(value) // every field has an encoding
	return encodeFrame(kind, tag, body)
}

func readFrame(reader io.Reader) (frame, error) {
	var head [frameHead]byte
	if _, err := io.ReadFull(reader, head[:]); err != nil {
		return frame{}, err
	}
	f := frame{kind: frameKind(head[0]), tag: binary.LittleEndian.Uint64(head[1:])}
	length := binary.LittleEndian.Uint32(head[9:])
	if length > longestFrame || f.kind.pooled() && length > communicator.MaxMessage {
		return f, fmt.Errorf("it sent a frame of %d bytes", length)
	}
	f.body = *bufpool.Bytes.Get(int(length))
	_, err := io.ReadFull(reader, f.body)
	return f, err
}

// handler acts on a frame from a rank. An error ends the link, and so the job.
type handler func(from int, f frame) error

func (f frame) senseless() error {
	return fmt.Errorf("it sent a frame of kind %d that makes no sense", f.kind)
}

// jsonHandler decodes a frame's body for act.
func jsonHandler[T any](act func(from int, tag uint64, value T)) handler {
	return func(from int, f frame) error {
		var value T
		if json.Unmarshal(f.body, &value) != nil {
			return f.senseless()
		}
		act(from, f.tag, value)
		return nil
	}
}
