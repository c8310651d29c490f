package nonblock

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"
)

func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func TestAWriteLargerThanThePipeArrivesWholeAndThenEOF(t *testing.T) {
	r, w := pipe(t)
	sent := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		if n, err := Wrap(w).Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
		_ = w.Close()
	}()
	if got, err := io.ReadAll(Wrap(r)); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("read %d bytes: %v", len(got), err)
	}
}

func TestADeadlineOrClosingEndsARead(t *testing.T) {
	r, _ := pipe(t)
	_ = r.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := Wrap(r).Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("past the deadline: %v", err)
	}
	r, _ = pipe(t)
	time.AfterFunc(10*time.Millisecond, func() { _ = r.Close() })
	if _, err := Wrap(r).Read(make([]byte, 1)); err == nil {
		t.Fatal("a read of a closed pipe succeeded")
	}
}
