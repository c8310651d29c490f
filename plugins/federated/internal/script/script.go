// Package script packs a conversation of frames into few bytes, so that a
// fuzzer's small changes give conversations that still nearly make sense.
package script

import (
	"bytes"
	"iter"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

const headSize = 11

// Large, added to a sender, repeats the body until it is pooled, where freeing it twice panics.
const Large = 128

// Append adds a frame whose numbers are below 128 and whose body is below 256 bytes.
func Append(script []byte, sender int, f hubwire.Frame) []byte {
	script = append(script, byte(sender), byte(f.Kind), byte(f.Method), byte(f.Type), byte(f.Operator),
		byte(f.Peer), byte(f.Stream), byte(f.Index), byte(f.Ack), f.Call[0], byte(len(f.Body.Bytes)))
	return append(script, f.Body.Bytes...)
}

// Frames yields the senders and frames of any bytes.
func Frames(script []byte) iter.Seq2[int, hubwire.Frame] {
	// The upper half of a byte gives the numbers that are about to wrap.
	number := func(b byte) uint64 { return uint64(int8(b)) }
	return func(yield func(int, hubwire.Frame) bool) {
		for rest := script; len(rest) >= headSize; {
			head, end := rest[:headSize], min(len(rest), headSize+int(rest[headSize-1]))
			body := rest[headSize:end]
			rest = rest[end:]
			if head[0] >= Large {
				body = bytes.Repeat(body, 256)
			}
			f := hubwire.Frame{
				Kind: hubwire.Kind(head[1]), Method: hubwire.Method(head[2]), Type: communicator.Type(head[3]), Operator: communicator.Operator(head[4]),
				Peer: int(head[5]), Stream: number(head[6]), Index: number(head[7]), Ack: number(head[8]), Body: hubwire.Concat(body),
			}
			f.Call[0] = head[9]
			if !yield(int(head[0]%Large), f) {
				return
			}
		}
	}
}
