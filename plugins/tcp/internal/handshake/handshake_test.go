package handshake

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"testing"
)

const token = "the job's secret"

var local = must(NewSecurity(token, false))

// script plays the other end. It gives a greeting, and then what rest makes of the greeting that it got.
type script struct {
	net.Conn
	pending, heard []byte
	rest           func(greeting []byte) []byte
}

func (s *script) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv6loopback} }

func (*script) Close() error { return nil }

func (s *script) Write(p []byte) (int, error) {
	if s.heard == nil {
		s.heard = slices.Clone(p)
		s.pending = append(s.pending, s.rest(s.heard)...)
	}
	return len(p), nil
}

func (s *script) Read(p []byte) (int, error) {
	if len(s.pending) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

// recorder keeps what is written to a connection, if there is one.
type recorder struct {
	net.Conn
	buffer *bytes.Buffer
}

func (r recorder) Write(p []byte) (int, error) {
	r.buffer.Write(p)
	if r.Conn == nil {
		return len(p), nil
	}
	return r.Conn.Write(p)
}

// FuzzHandshake plays either end with any greeting, token and message, and
// then flips bits in the length, the proof or the message.
func FuzzHandshake(f *testing.F) {
	for _, dial := range []bool{false, true} {
		f.Add(dial, greeting(allowsTLS), token, []byte(`{"Purpose":"join","From":1}`), []byte{})
		f.Add(dial, greeting(allowsTLS), "a guess", []byte(`{}`), []byte{})
		f.Add(dial, greeting(allowsTLS), token, []byte(`{}`), []byte{0, 0, 0, 0x80})
		f.Add(dial, greeting(allowsTLS), token, []byte(`{}`), []byte{0, 0, 0, 0, 1})
		f.Add(dial, append([]byte(magic+"\x63"), make([]byte, 32)...), token, []byte(`{}`), []byte{})
		f.Add(dial, []byte("GET / HTTP/1.1\r\n\r\n"), "", []byte{}, []byte{})
	}
	f.Add(false, greeting(wantsTLS), token, []byte(`{}`), []byte{})
	f.Fuzz(func(t *testing.T, dial bool, theirs []byte, key string, message, flips []byte) {
		intact := len(theirs) == greetingSize && bytes.HasPrefix(theirs, append([]byte(magic), version)) && theirs[len(magic)+1] != neverTLS
		intact = intact && theirs[len(magic)+1] != wantsTLS // a script cannot play TLS
		conn := &script{pending: slices.Clone(theirs), rest: func(ours []byte) []byte {
			proof := (&Session{token: key, challenges: slices.Concat(theirs, ours)}).proof(dialler, message)
			if dial {
				proof = (&Session{token: key, challenges: slices.Concat(ours, theirs)}).proof(acceptor, message)
			}
			rest := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(message))), proof, message)
			for i, flip := range flips[:min(len(flips), len(rest))] {
				rest[i] ^= flip
				intact = intact && flip == 0
			}
			return rest
		}}
		var got json.RawMessage
		var err error
		if dial {
			_, err = Dial(conn, local, "hello", &got)
		} else {
			_, err = Accept(conn, local, &got)
		}
		// HMAC pads its key with zeros.
		knows := len(key) <= 64 && string(bytes.TrimRight([]byte(key), "\x00")) == token
		if want := intact && knows && len(message) <= longest && json.Valid(message); want != (err == nil) {
			t.Errorf("should succeed: %v; got %q, error %v", want, got, err)
		}
	})
}

func TestARecordedHandshakeCannotBePlayedAgain(t *testing.T) {
	theirs := greeting(allowsTLS)
	var recorded bytes.Buffer
	replay := func(ours []byte) []byte {
		if recorded.Len() == 0 {
			if err := (&Session{recorder{buffer: &recorded}, token, slices.Concat(theirs, ours)}).write(dialler, "hello"); err != nil {
				t.Fatal(err)
			}
		}
		return recorded.Bytes()
	}
	for _, want := range []error{nil, ErrToken} {
		if _, err := Accept(&script{pending: slices.Clone(theirs), rest: replay}, local, new(string)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestALengthPastTheLimitIsRefusedBeforeItTakesMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, length := range []uint32{longest + 1, 1<<32 - 1} {
		head := func([]byte) []byte {
			return append(binary.LittleEndian.AppendUint32(nil, length), make([]byte, sha256.Size)...)
		}
		if _, err := Accept(&script{pending: greeting(allowsTLS), rest: head}, local, new(string)); !errors.Is(err, ErrStranger) {
			t.Errorf("a hello of %d bytes gave %v", length, err)
		}
	}
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > 1<<20 {
		t.Errorf("refusing took %d bytes", took)
	}
}

// Ranks of different releases must read each other's first bytes.
func TestTheFirstBytesKeepTheirForm(t *testing.T) {
	var sent bytes.Buffer
	s := Session{Conn: recorder{buffer: &sent}, token: "token", challenges: []byte("challenges")}
	if err := s.write(dialler, 7); err != nil {
		t.Fatal(err)
	}
	if want := "01000000904815d825197dd1f07aaccbe10a54e2735bfa40c0084bc92839e78e6bfae72837"; hex.EncodeToString(sent.Bytes()) != want {
		t.Errorf("a message is %x, but was %s", sent.Bytes(), want)
	}
	if first := greeting(allowsTLS); len(first) != 44 || !bytes.HasPrefix(first, []byte("fedcomm-tcp\x02")) {
		t.Errorf("the greeting is %q", first)
	}
}

// seenAt is a connection whose peer seems to be at some address.
type seenAt struct {
	net.Conn
	ip string
}

func (c seenAt) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.ip)} }

func TestEitherEndCanDemandTLS(t *testing.T) {
	type end struct {
		sees, token string
		off         bool
	}
	const near, far = "127.0.0.1", "192.0.2.1" // nothing dials these
	for name, c := range map[string]struct {
		dialler, acceptor end
		clear             bool
		err               error
	}{
		"loopback":                 {end{near, token, false}, end{near, token, false}, true, nil},
		"two hosts":                {end{far, token, false}, end{far, token, false}, false, nil},
		"a forwarder at the start": {end{near, token, false}, end{far, token, false}, false, nil},
		"a forwarder at the end":   {end{far, token, false}, end{near, token, false}, false, nil},
		"off at both":              {end{far, token, true}, end{far, token, true}, true, nil},
		"off at the dialler":       {end{far, token, true}, end{far, token, false}, false, ErrEncryption},
		"off at the acceptor":      {end{near, token, false}, end{near, token, true}, false, ErrEncryption},
		"another token":            {end{far, "a guess", false}, end{far, token, false}, false, ErrToken},
	} {
		t.Run(name, func(t *testing.T) {
			listener := must(net.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			var up, down bytes.Buffer
			accepted := make(chan error)
			go func() {
				raw := must(listener.Accept())
				defer raw.Close()
				session, err := Accept(seenAt{recorder{raw, &down}, c.acceptor.sees}, must(NewSecurity(c.acceptor.token, c.acceptor.off)), new(string))
				if err == nil {
					err = session.Answer("the answer")
				}
				accepted <- err
			}()
			raw := must(net.Dial("tcp", listener.Addr().String()))
			defer raw.Close()
			var got string
			_, err := Dial(seenAt{recorder{raw, &up}, c.dialler.sees}, must(NewSecurity(c.dialler.token, c.dialler.off)), "the hello", &got)
			if other := <-accepted; !errors.Is(err, c.err) || !errors.Is(other, c.err) || (got == "the answer") != (c.err == nil) {
				t.Errorf("the dialler got %q and %v, and the acceptor %v; want %v", got, err, other, c.err)
			}
			if bytes.Contains(up.Bytes(), []byte("the hello")) != c.clear || bytes.Contains(down.Bytes(), []byte("the answer")) != c.clear {
				t.Errorf("want clear text: %v", c.clear)
			}
		})
	}
}

// The stranger accepts any certificate, and has none that the rank would.
func TestAStrangerWhoDialsIsShownNoCertificate(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		_, _ = Accept(seenAt{far, "192.0.2.1"}, must(NewSecurity(token, false)), new(string))
	}()
	must(near.Write(greeting(wantsTLS)))
	must(readGreeting(near))
	config := must(NewSecurity("a guess", false)).tls
	config.VerifyConnection = nil
	stranger := tls.Server(near, config)
	if err := stranger.Handshake(); err == nil || len(stranger.ConnectionState().PeerCertificates) > 0 {
		t.Errorf("the stranger's handshake ended with %v", err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
