package handshake

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"runtime"
	"slices"
	"testing"
)

const token = "the job's secret"

// script plays the other end. It gives a greeting, and then what rest makes of the greeting that it got.
type script struct {
	pending, heard []byte
	rest           func(greeting []byte) []byte
}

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

// FuzzHandshake plays either end with any greeting, token and message, and
// then flips bits in the length, the proof or the message.
func FuzzHandshake(f *testing.F) {
	for _, dial := range []bool{false, true} {
		f.Add(dial, greeting(), token, []byte(`{"Purpose":"join","From":1}`), []byte{})
		f.Add(dial, greeting(), "a guess", []byte(`{}`), []byte{})
		f.Add(dial, greeting(), token, []byte(`{}`), []byte{0, 0, 0, 0x80})
		f.Add(dial, greeting(), token, []byte(`{}`), []byte{0, 0, 0, 0, 1})
		f.Add(dial, append([]byte(magic+"\x63"), make([]byte, challengeSize)...), token, []byte(`{}`), []byte{})
		f.Add(dial, []byte("GET / HTTP/1.1\r\n\r\n"), "", []byte{}, []byte{})
	}
	f.Fuzz(func(t *testing.T, dial bool, theirs []byte, key string, message, flips []byte) {
		intact := len(theirs) == len(greeting()) && bytes.HasPrefix(theirs, append([]byte(magic), version))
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
			err = Dial(conn, token, "hello", &got)
		} else {
			_, err = Accept(conn, token, &got)
		}
		// HMAC pads its key with zeros.
		knows := len(key) <= 64 && string(bytes.TrimRight([]byte(key), "\x00")) == token
		if want := intact && knows && len(message) <= longest && json.Valid(message); want != (err == nil) {
			t.Errorf("should succeed: %v; got %q, error %v", want, got, err)
		}
	})
}

func TestARecordedHandshakeCannotBePlayedAgain(t *testing.T) {
	theirs := greeting()
	var recorded bytes.Buffer
	replay := func(ours []byte) []byte {
		if recorded.Len() == 0 {
			if err := (&Session{&recorded, token, slices.Concat(theirs, ours)}).write(dialler, "hello"); err != nil {
				t.Fatal(err)
			}
		}
		return recorded.Bytes()
	}
	for _, want := range []error{nil, ErrToken} {
		if _, err := Accept(&script{pending: slices.Clone(theirs), rest: replay}, token, new(string)); !errors.Is(err, want) {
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
		if _, err := Accept(&script{pending: greeting(), rest: head}, token, new(string)); !errors.Is(err, ErrStranger) {
			t.Errorf("a hello of %d bytes gave %v", length, err)
		}
	}
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > 1<<20 {
		t.Errorf("refusing took %d bytes", took)
	}
}

// Ranks of different releases must read each other's first bytes.
func TestVersionOneKeepsItsBytes(t *testing.T) {
	var sent bytes.Buffer
	s := Session{conn: &sent, token: "token", challenges: []byte("challenges")}
	if err := s.write(dialler, 7); err != nil {
		t.Fatal(err)
	}
	if want := "01000000904815d825197dd1f07aaccbe10a54e2735bfa40c0084bc92839e78e6bfae72837"; hex.EncodeToString(sent.Bytes()) != want {
		t.Errorf("a message is %x, but was %s", sent.Bytes(), want)
	}
	if first := greeting(); len(first) != 44 || !bytes.HasPrefix(first, []byte("fedcomm-tcp\x01")) {
		t.Errorf("the greeting is %q", first)
	}
}
