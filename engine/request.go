package engine

import (
	"fmt"

	"github.com/fedcomm/fedcomm/communicator"
)

// request is what ranks tell each other about an operation.
type request struct {
	name string
	shape
}

// shape is all that ranks must agree on. Fields that its kind does not use are zero.
type shape struct {
	kind     communicator.Kind
	element  communicator.Type
	operator communicator.Operator
	root     int
	bytes    int
}

func shapeOf(call communicator.Call, bytes int) shape {
	s := shape{kind: call.Kind, element: call.Type, bytes: bytes}
	if call.Kind.Reduces() {
		s.operator = call.Operator
	}
	if call.Kind == communicator.KindBroadcast {
		s.root = call.Root
	}
	return s
}

func (s shape) call() communicator.Call {
	return communicator.Call{Kind: s.kind, Type: s.element, Operator: s.operator, Root: s.root}
}

// check returns an error unless size ranks can run s. It comes after the
// negotiation, so that a bad operation fails on all ranks and leaves none waiting.
func (s shape) check(size int) error {
	call, width := s.call(), max(s.element.Size(), 1)
	call.Length = s.bytes / width
	switch {
	case s.kind != communicator.KindAllreduce && s.kind != communicator.KindAllgather && s.kind != communicator.KindBroadcast:
		return communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank, "the engine has no %v; use allreduce, allgather or broadcast, or a blocking call", s.kind)
	case s.bytes%width != 0:
		return communicator.Invalidf("%d bytes are not a whole number of %v elements; check the type", s.bytes, s.element)
	case s.kind == communicator.KindAllgather:
		if call.Length%size != 0 {
			return communicator.Invalidf("%d elements do not make equal blocks for %d ranks; size the buffer to hold every rank's block", call.Length, size)
		}
		call.Kind = communicator.KindBroadcast // which has the same limits, and needs no counts
	}
	return call.Check(size)
}

// String gives, for example, "allreduce sum of 1024 float64".
func (s shape) String() string {
	text := s.kind.String()
	if s.kind.Reduces() {
		text += " " + s.operator.String()
	}
	if width := s.element.Size(); width > 0 && s.bytes%width == 0 {
		text += fmt.Sprintf(" of %d %v", s.bytes/width, s.element)
	} else {
		text += fmt.Sprintf(" of %d bytes of %v", s.bytes, s.element)
	}
	if s.kind == communicator.KindBroadcast {
		text += fmt.Sprintf(" from root %d", s.root)
	}
	return text
}

// operation is a request that every rank has agreed to run or to fail.
type operation struct {
	request
	handle *Handle // nil if this rank has joined and never started it
	err    error   // why it fails
}
