// Package handshake opens every connection between ranks. Each end sends a greeting
// with its version, a random challenge and whether it wants TLS, which then starts
// if either does. Each then sends one message with an HMAC, keyed by the job's token,
// over both greetings and that message. The dialler goes first, so a stranger
// who dials learns nothing that depends on the token.
package handshake

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/fedcomm/fedcomm/plugins/tcp/internal/encrypted"
)

// version covers all that ranks say to each other, and the algorithms' choices.
const version = 2

const (
	magic = "fedcomm-tcp"
	// greetingSize is the same in every version, so that each can read another's number.
	greetingSize = 44
	longest      = 16 << 10
)

// A greeting is the magic, the version, one of these, and the challenge.
const (
	wantsTLS  = 'e' // the peer is not on loopback
	allowsTLS = 'l'
	neverTLS  = 'o' // encryption is off
)

// Trying again does not help with these errors.
var (
	ErrStranger   = errors.New("something other than a fedcomm rank answered")
	ErrVersion    = errors.New("the ranks' protocol versions differ")
	ErrToken      = errors.New("the ranks' tokens differ")
	ErrEncryption = errors.New("encryption is off at one rank, and on at the other")
)

// Security is what a rank demands of its connections.
type Security struct {
	// Off is set on a trusted network, where nothing is encrypted.
	Off bool

	token string
	tls   *tls.Config
}

// NewSecurity derives a job's keys from its token.
func NewSecurity(token string, off bool) (Security, error) {
	config, err := encrypted.NewConfig(token)
	return Security{Off: off, token: token, tls: config}, err
}

func (s Security) stance(peer net.Addr) byte {
	address, isTCP := peer.(*net.TCPAddr)
	switch {
	case s.Off:
		return neverTLS
	case isTCP && !address.IP.IsLoopback():
		return wantsTLS
	default:
		return allowsTLS
	}
}

// Session is one end of a handshake whose greetings have been exchanged.
type Session struct {
	// Conn replaces the connection that the handshake began on.
	Conn       net.Conn
	token      string
	challenges []byte // the dialler's greeting, then the acceptor's
}

const (
	dialler  = 'd'
	acceptor = 'a'
)

// Dial sends hello, and decodes the other end's answer. It returns the connection
// to use from then on, which has all that came after the answer.
func Dial(raw net.Conn, security Security, hello, answer any) (net.Conn, error) {
	mine := greeting(security.stance(raw.RemoteAddr()))
	if _, err := raw.Write(mine); err != nil {
		return nil, err
	}
	theirs, err := readGreeting(raw)
	if err != nil {
		return nil, err
	}
	s, err := begin(raw, security, dialler, mine, theirs)
	if err != nil {
		return nil, err
	}
	if err := s.write(dialler, hello); err != nil {
		return nil, err
	}
	return s.Conn, s.read(acceptor, answer)
}

// Accept decodes the hello of a dialler that has proved the token.
func Accept(raw net.Conn, security Security, hello any) (*Session, error) {
	mine := greeting(security.stance(raw.RemoteAddr()))
	theirs, err := readGreeting(raw)
	if err == nil || errors.Is(err, ErrVersion) {
		_, failure := raw.Write(mine)
		err = errors.Join(err, failure)
	}
	if err != nil {
		return nil, err
	}
	s, err := begin(raw, security, acceptor, theirs, mine)
	if err != nil {
		return nil, err
	}
	err = s.read(dialler, hello)
	if errors.Is(err, ErrToken) {
		// An empty message with no proof tells an honest dialler what is wrong.
		_, _ = s.Conn.Write(make([]byte, 4+sha256.Size))
	}
	return s, err
}

// begin starts TLS if either greeting wants it. An end that wants it never goes on
// without, so altering a greeting cannot turn it off.
func begin(raw net.Conn, security Security, role byte, diallers, acceptors []byte) (*Session, error) {
	s := &Session{Conn: raw, token: security.token, challenges: slices.Concat(diallers, acceptors)}
	first, second := diallers[len(magic)+1], acceptors[len(magic)+1]
	if (first == neverTLS) != (second == neverTLS) {
		return nil, ErrEncryption
	}
	if first != wantsTLS && second != wantsTLS {
		return s, nil
	}
	secured, err := encrypted.Secure(raw, security.tls, role == dialler)
	if errors.Is(err, encrypted.ErrKey) {
		return nil, ErrToken
	}
	s.Conn = secured
	return s, err
}

// Answer ends the acceptor's side.
func (s *Session) Answer(answer any) error { return s.write(acceptor, answer) }

func greeting(stance byte) []byte {
	start := append([]byte(magic), version, stance)
	challenge := make([]byte, greetingSize-len(start))
	_, _ = rand.Read(challenge) // never fails
	return append(start, challenge...)
}

func readGreeting(conn io.Reader) ([]byte, error) {
	buf := make([]byte, greetingSize)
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
	_, err = s.Conn.Write(slices.Concat(length, s.proof(role, message), message))
	return err
}

func (s *Session) read(role byte, value any) error {
	var head [4 + sha256.Size]byte
	if _, err := io.ReadFull(s.Conn, head[:]); err != nil {
		return err
	}
	length := binary.LittleEndian.Uint32(head[:])
	if length > longest {
		return ErrStranger
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(s.Conn, message); err != nil {
		return err
	}
	if !hmac.Equal(head[4:], s.proof(role, message)) {
		return ErrToken
	}
	return json.Unmarshal(message, value)
}
