package secure

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"errors"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// Tunnel encrypts the messages from one party to another, under a secret that
// only those two hold. The first message carries the envelope that makes it.
// A frame's Index is its nonce, so the receiver must take them in order.
type Tunnel struct {
	handshake *Handshake
	peer      int
	gcm       cipher.AEAD
}

// Tunnel returns one direction to or from peer. h must be the world's, and finished.
func (h *Handshake) Tunnel(peer int) *Tunnel { return &Tunnel{handshake: h, peer: peer} }

func (t *Tunnel) start(key []byte, err error) error {
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(key)
	if err == nil {
		t.gcm = newGCM(block)
	}
	return err
}

func nonceAndLabel(f *hubwire.Frame) (nonce, label []byte) {
	both := append(le.AppendUint64(le.AppendUint64(make([]byte, 4, 21), f.Index), f.Stream), byte(f.Method))
	return both[:12], both[12:]
}

// Seal makes f's body from message.
func (t *Tunnel) Seal(f *hubwire.Frame, message []byte) error {
	var envelope []byte
	if h := t.handshake; t.gcm == nil {
		content, sender, err := h.encapsulate("tunnel", t.peer)
		if err != nil {
			return err
		}
		if err := t.start(sender.Export("messages", secretSize)); err != nil {
			return err
		}
		envelope = h.sign(content, "tunnel", h.sid[:], number(h.members.Rank), number(t.peer))
	}
	f.Body = hubwire.NewBuffer(len(envelope) + len(message) + Overhead)
	nonce, label := nonceAndLabel(f)
	t.gcm.Seal(append(f.Body.Bytes[:0], envelope...), nonce, message, label)
	return nil
}

// Open decrypts f's body in place, and returns the message within it.
func (t *Tunnel) Open(f *hubwire.Frame) ([]byte, error) {
	sealed := f.Body.Bytes
	if t.gcm == nil {
		n := min(len(sealed), encapsulation+ed25519.SignatureSize)
		recipient, _, err := t.handshake.decapsulate("tunnel", t.peer, sealed[:n])
		if err != nil {
			return nil, err
		}
		if err := t.start(recipient.Export("messages", secretSize)); err != nil {
			return nil, err
		}
		sealed = sealed[n:]
	}
	nonce, label := nonceAndLabel(f)
	message, err := t.gcm.Open(sealed[:0], nonce, sealed, label)
	if err != nil {
		return nil, errors.New("a message failed its integrity check")
	}
	return message, nil
}
