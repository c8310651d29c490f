// Package handshake opens every connection between ranks. Each end sends a
// random challenge, and then one message with an HMAC, keyed by the job's token,
// over both challenges and that message. The dialler goes first, so a stranger
// who dials learns nothing that depends on the token.
package handshake

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// version covers all that ranks say to each other, and the algorithms' choices.
const version = 1

const (
	magic         = "fedcomm-tcp"
	challengeSize = 32
	longest       = 16 << 10
)

// Trying again does not help with these errors.
var (
	ErrStranger = errors.New("something other than a fedcomm rank answered")
	ErrVersion  = errors.New("the ranks' protocol versions differ")
	ErrToken    = errors.New("the ranks' tokens differ")
)

// Session is one end of a handshake whose challenges have been exchanged.
type Session struct {
	conn       io.ReadWriter
	token      string
	challenges []byte // the dialler's, then the acceptor's
}

const (
	dialler  = 'd'
	acceptor = 'a'
)

// Dial sends hello, and decodes the other end's answer. It reads no further.
func Dial(conn io.ReadWriter, token string, hello, answer any) error {
	mine := greeting()
	if _, err := conn.Write(mine); err != nil {
		return err
	}
	theirs, err := readGreeting(conn)
	if err != nil {
		return err
	}
	s := Session{conn, token, slices.Concat(mine, theirs)}
	if err := s.write(dialler, hello); err != nil {
		return err
	}
	return s.read(acceptor, answer)
}

// Accept decodes the hello of a dialler that has proved the token.
func Accept(conn io.ReadWriter, token string, hello any) (*Session, error) {
	mine := greeting()
	theirs, err := readGreeting(conn)
	if err == nil || errors.Is(err, ErrVersion) {
		_, failure := conn.Write(mine)
		err = errors.Join(err, failure)
	}
	if err != nil {
		return nil, err
	}
	s := &Session{conn, token, slices.Concat(theirs, mine)}
	if err = s.read(dialler, hello); errors.Is(err, ErrToken) {
		// An empty message with no proof tells an honest dialler what is wrong.
		_, _ = conn.Write(make([]byte, 4+sha256.Size))
	}
	return s, err
}

// Answer ends the acceptor's side.
func (s *Session) Answer(answer any) error { return s.write(acceptor, answer) }

func greeting() []byte {
	challenge := make([]byte, challengeSize)
	_, _ = rand.Read(challenge) // never fails
	return slices.Concat([]byte(magic), []byte{version}, challenge)
}

func readGreeting(conn io.Reader) ([]byte, error) {
	buf := make([]byte, len(magic)+1+challengeSize)
	n, err := io.ReadAtLeast(conn, buf, len(magic))
	if !bytes.HasPrefix([]byte(magic), buf[:min(n, len(magic))]) {
		return nil, ErrStranger
	}
	if err == nil {
		_, err = io.ReadFull(conn, buf[n:])
	}
	if theirs := buf[len(magic)]; err == nil && theirs != version {
		return nil, fmt.Errorf("%w: %d here and %d there", ErrVersion, version, theirs)
	}
	return buf, err
}

func (s *Session) proof(role byte, message []byte) []byte {
	mac := hmac.New(sha256.New, []byte(s.token))
	mac.Write(slices.Concat([]byte{role}, s.challenges, message))
	return mac.Sum(nil)
}

func (s *Session) write(role byte, value any) error {
	message, err := json.Marshal(value)
	if err != nil {
		return err
	}
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(message)))
	_, err = s.conn.Write(slices.Concat(length, s.proof(role, message), message))
	return err
}

func (s *Session) read(role byte, value any) error {
	var head [4 + sha256.Size]byte
	if _, err := io.ReadFull(s.conn, head[:]); err != nil {
		return err
	}
	length := binary.LittleEndian.Uint32(head[:])
	if length > longest {
		return ErrStranger
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(s.conn, message); err != nil {
		return err
	}
	if !hmac.Equal(head[4:], s.proof(role, message)) {
		return ErrToken
	}
	return json.Unmarshal(message, value)
}
