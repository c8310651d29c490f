package secure

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"hash"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// Keys are one member's secrets in one group. Only Vouches may be called while
// another method runs.
type Keys struct {
	me, size int
	sid      [sha256.Size]byte
	group    secret
	groupKey []byte
	pairs    []pair

	multipliers []uint64
	drawn       cipher.Stream // where more multipliers come from

	// chain hashes every result so far. Each call's keys depend on it, so members
	// that were shown different results send masks that do not cancel.
	chain hash.Hash
	// context is the running call's header, then the chain as the call began.
	context [len(communicator.Header{}) + sha256.Size]byte
	// These are the running call's keys, made when first needed.
	outer  stream
	sealer cipher.AEAD
}

// pair is a secret shared with a neighbour. The lower member adds its mask, and
// the higher subtracts it.
type pair struct {
	secret
	subtract bool
	mask     stream
}

// secret derives keys by HMAC. Labels hold no zero byte, and each has a context of one length.
type secret struct{ mac hash.Hash }

func newSecret(key []byte) secret { return secret{hmac.New(sha256.New, key)} }

func (s secret) derive(label string, context []byte) []byte {
	s.mac.Reset()
	input := append(append(append(make([]byte, 0, 96), label...), 0), context...)
	s.mac.Write(input)
	return s.mac.Sum(input[:0])
}

func (s secret) block(label string, context []byte) cipher.Block {
	block, _ := aes.NewCipher(s.derive(label, context)) // the key has 32 bytes
	return block
}

func newGCM(block cipher.Block) cipher.AEAD {
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		panic("secure aggregation cannot run in FIPS-only mode: " + err.Error())
	}
	return gcm
}

func newKeys(me, size int, sid [sha256.Size]byte, group []byte, pairs map[int][]byte) *Keys {
	k := &Keys{me: me, size: size, sid: sid, group: newSecret(group), groupKey: group, chain: sha256.New()}
	for member, key := range pairs {
		k.pairs = append(k.pairs, pair{secret: newSecret(key), subtract: member < me})
	}
	k.drawn = cipher.NewCTR(k.group.block("multipliers", sid[:]), make([]byte, aes.BlockSize))
	k.chain.Write(sid[:])
	return k
}

// Begin starts a call, and returns this member's claim to be making it.
func (k *Keys) Begin(call communicator.Header) hubwire.Claim {
	k.chain.Sum(append(k.context[:0], call[:]...))
	k.outer, k.sealer = nil, nil
	return hubwire.Claim{Call: call, MAC: claimMAC(k.group, k.me, call)}
}

// smallestHalf is where hashing a sum in halves begins to pay.
const smallestHalf = 512

// remember adds a sum to the chain. Among two members there are no two honest ones for
// a third to deceive, and the hub alone cannot pass the tag, so the tag stands for the sum.
func (k *Keys) remember(sum []byte, tag hubwire.Tag) {
	if k.size <= 2 {
		k.chain.Write(reduce.Bytes(tag[:]))
		return
	}
	// Two halves hash faster than one whole. The call's header, which all share, fixes their length.
	half := len(sum) / 2 &^ (sha256.BlockSize - 1)
	if half >= smallestHalf {
		digests := fastest.digestTwo(sum[:half], sum[half:2*half])
		k.chain.Write(reduce.Bytes(digests[:]))
		sum = sum[2*half:]
	}
	k.chain.Write(sum)
}

func claimMAC(group secret, member int, call communicator.Header) [16]byte {
	return [16]byte(group.derive("claim", le.AppendUint16(call[:], uint16(member))))
}

// Vouches reports whether two members really made different calls under one number.
func (k *Keys) Vouches(witnesses []hubwire.Witness) bool {
	group := newSecret(k.groupKey)
	var calls []communicator.Header
	for _, w := range witnesses {
		if len(w.Call) != len(communicator.Header{}) || w.Member < 0 || w.Member >= k.size {
			return false
		}
		call := communicator.Header(w.Call)
		if mac := claimMAC(group, w.Member, call); !hmac.Equal(mac[:], w.MAC) {
			return false
		}
		calls = append(calls, call)
	}
	return len(calls) == 2 && calls[0] != calls[1] && calls[0].Call().Number == calls[1].Call().Number
}

// Position tells the steps of one call apart. It goes into every mask and nonce,
// so a member must encode each position once.
type Position struct {
	Chunk, Offset int // the offset counts bytes, and is below 2^24
	Tier          int
}

// nonce is also the start of a counter block, whose last 4 bytes count.
func (p Position) nonce(member int) []byte {
	if uint64(p.Chunk)>>32 != 0 || uint64(p.Offset)>>24 != 0 || uint64(p.Tier)>>8 != 0 {
		panic("a position does not fit its nonce, and would use a mask twice")
	}
	nonce := make([]byte, 12, aes.BlockSize)
	le.PutUint32(nonce, uint32(p.Chunk))
	le.PutUint32(nonce[4:], uint32(p.Offset)<<8|uint32(p.Tier))
	le.PutUint32(nonce[8:], uint32(member))
	return nonce
}

// Overhead is how many bytes sealing adds.
const Overhead = 16

func (k *Keys) gcm() cipher.AEAD {
	if k.sealer == nil {
		k.sealer = newGCM(k.group.block("seal", k.context[:]))
	}
	return k.sealer
}

// Seal encrypts this member's item of a gather, for all members.
func (k *Keys) Seal(at Position, item []byte) hubwire.Buffer {
	body := hubwire.NewBuffer(len(item) + Overhead)
	k.gcm().Seal(body.Bytes[:0], at.nonce(k.me), item, nil)
	return body
}

// errAltered reports a result that is not what the members' pieces make.
var errAltered = errors.New("a result failed its integrity check")

// Open decrypts member's item in place. Members open the items in one order.
func (k *Keys) Open(at Position, member int, sealed []byte) ([]byte, error) {
	item, err := k.gcm().Open(sealed[:0], at.nonce(member), sealed, nil)
	if err != nil {
		return nil, errAltered
	}
	k.chain.Write(item)
	return item, nil
}
