package federated

import (
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/secure"
)

// scheme is how one kind of call travels through the hub.
type scheme interface {
	// span is the most bytes of a part's data.
	span(r *run, tier int) int
	resultSize(r *run, p part) int
	encode(r *run, p part) hubwire.Frame
	// decode writes the result into p, or returns the tier at which p must go again.
	decode(r *run, p part, result hubwire.Frame) (again int, err error)
}

func schemeFor(call *communicator.Call, masked bool) scheme {
	switch {
	case !call.Kind.Reduces() && call.Kind != communicator.KindBarrier:
		return gather{}
	case !masked:
		return plainReduction{}
	case call.Kind == communicator.KindBarrier || call.Operator == communicator.Sum:
		return maskedSum{}
	default:
		return sealedReduction{}
	}
}

// plainReduction has the hub reduce values that it can read. A barrier is an empty sum.
type plainReduction struct{}

func (plainReduction) span(*run, int) int { return stepSize }

func (plainReduction) resultSize(_ *run, p part) int { return len(p.data) }

func (plainReduction) encode(r *run, p part) hubwire.Frame {
	return hubwire.Frame{Method: hubwire.Reduce, Type: r.call.Type, Operator: max(r.call.Operator, communicator.Sum), Body: hubwire.Concat(p.data)}
}

func (plainReduction) decode(_ *run, p part, result hubwire.Frame) (int, error) {
	copy(p.data, result.Body.Bytes)
	return 0, nil
}

// maskedSum has the hub add integers that look random.
type maskedSum struct{}

func (maskedSum) span(r *run, tier int) int {
	return min(stepSize, r.group.keys.Span(r.call.Type, tier))
}

func (maskedSum) resultSize(r *run, p part) int {
	return r.group.keys.MaskedSize(r.call.Type, p.Tier, len(p.data))
}

func (maskedSum) encode(r *run, p part) hubwire.Frame {
	body, tag := r.group.keys.Mask(p.Position, r.call.Type, p.data)
	return hubwire.Frame{Method: hubwire.Reduce, Type: secure.Lane(r.call.Type), Operator: communicator.Sum, Tag: tag, Body: body}
}

func (maskedSum) decode(r *run, p part, result hubwire.Frame) (int, error) {
	return r.group.keys.Unmask(p.Position, r.call.Type, result.Body.Bytes, result.Tag, p.data)
}

// sealedReduction gives every member every input, encrypted, to reduce for itself.
type sealedReduction struct{}

func (sealedReduction) span(r *run, _ int) int {
	const result = 1 << 20
	return (result / len(r.group.members.Ranks)) &^ 7
}

func (sealedReduction) resultSize(r *run, p part) int {
	return len(r.group.members.Ranks) * (len(p.data) + secure.Overhead)
}

func (sealedReduction) encode(r *run, p part) hubwire.Frame {
	return hubwire.Frame{Method: hubwire.Gather, Body: r.group.keys.Seal(p.Position, p.data)}
}

func (sealedReduction) decode(r *run, p part, result hubwire.Frame) (int, error) {
	kernel, n := r.call.Operator.Kernel(r.call.Type), len(p.data)+secure.Overhead
	for member := range r.group.members.Ranks {
		input, err := r.group.keys.Open(p.Position, member, result.Body.Bytes[member*n:][:n])
		if err != nil {
			return 0, err
		}
		if member == 0 {
			copy(p.data, input)
		} else {
			kernel(p.data, p.data, input)
		}
	}
	return 0, nil
}

// gather passes each member's block to all, encrypted if the group has keys. In a
// broadcast the other members' blocks are empty, and show that they took part.
type gather struct{}

func (gather) block(r *run, p part, member int) []byte {
	switch {
	case r.call.Kind.PerRank():
		return p.blocks[member]
	case member == r.call.Root:
		return p.blocks[0]
	default:
		return nil
	}
}

func (gather) span(*run, int) int { return chunkSize }

func (gather) resultSize(r *run, p part) (n int) {
	for _, block := range p.blocks {
		n += len(block)
	}
	if r.group.keys != nil {
		n += len(r.group.members.Ranks) * secure.Overhead
	}
	return n
}

func (s gather) encode(r *run, p part) hubwire.Frame {
	mine := s.block(r, p, r.group.members.Rank)
	if r.group.keys != nil {
		return hubwire.Frame{Method: hubwire.Gather, Body: r.group.keys.Seal(p.Position, mine)}
	}
	return hubwire.Frame{Method: hubwire.Gather, Body: hubwire.Concat(mine)}
}

func (s gather) decode(r *run, p part, result hubwire.Frame) (_ int, err error) {
	rest := result.Body.Bytes
	for member := range r.group.members.Ranks {
		block := s.block(r, p, member)
		item := rest[:len(block)]
		if keys := r.group.keys; keys != nil {
			item, err = keys.Open(p.Position, member, rest[:len(block)+secure.Overhead])
			if err != nil {
				return 0, err
			}
			rest = rest[secure.Overhead:]
		}
		rest = rest[len(block):]
		if member != r.group.members.Rank {
			copy(block, item)
		}
	}
	return 0, nil
}
