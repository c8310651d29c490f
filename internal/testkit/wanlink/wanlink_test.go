package wanlink

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo starts a relay to a server that sends back what it gets.
func echo(t *testing.T, link Link) *Relay {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	r, err := Start(listener.Addr().String(), link)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close(); _ = listener.Close() })
	return r
}

func dial(t *testing.T, r *Relay) *net.TCPConn {
	conn, err := net.Dial("tcp", r.Address())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

// bounce sends n random bytes and waits up to limit for the same to come back.
func bounce(conn net.Conn, n int, limit time.Duration) error {
	sent, got := make([]byte, n), make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	_ = conn.SetReadDeadline(time.Now().Add(limit))
	go func() { _, _ = conn.Write(sent) }()
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(sent, got) {
		return errors.New("the bytes changed")
	}
	return nil
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

const short, long = 200 * time.Millisecond, 30 * time.Second

func TestBytesArriveIntactAndNoSoonerThanTheLinkAllows(t *testing.T) {
	r := echo(t, Link{RoundTrip: 100 * time.Millisecond, Rate: 80e6})
	conn, start := dial(t, r), time.Now()
	expect(t, bounce(conn, 2e6, long), nil)
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("2 MB came back in %v", took)
	}
	if got := r.Counts(); got != (Counts{Up: 2e6, Down: 2e6, Connections: 1}) {
		t.Errorf("counted %+v", got)
	}
	expect(t, conn.CloseWrite(), nil)
	_, err := conn.Read(make([]byte, 1))
	expect(t, err, io.EOF)
}

func TestConnectionsShareTheRateOfASharedLink(t *testing.T) {
	r := echo(t, Link{Rate: 80e6, Shared: true})
	var all sync.WaitGroup
	start := time.Now()
	for range 3 {
		conn := dial(t, r)
		all.Go(func() {
			if err := bounce(conn, 1e6, long); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if time.Since(start) < 300*time.Millisecond {
		t.Errorf("3 MB came back in %v", time.Since(start))
	}
}

func TestCutFallsAtAnExactByte(t *testing.T) {
	r := echo(t, Link{})
	r.After(Down, 1234, r.Cut)
	expect(t, bounce(dial(t, r), 5000, long), syscall.ECONNRESET)
	if got := r.Counts().Down; got != 1234 {
		t.Errorf("delivered %d bytes", got)
	}
	expect(t, bounce(dial(t, r), 5000, long), nil)
}

func TestStallHoldsBytesUntilResume(t *testing.T) {
	r := echo(t, Link{})
	r.Stall()
	conn := dial(t, r)
	expect(t, bounce(conn, 10, short), os.ErrDeadlineExceeded)
	r.Resume()
	_ = conn.SetReadDeadline(time.Now().Add(long))
	_, err := io.ReadFull(conn, make([]byte, 10))
	expect(t, err, nil)
}

func TestDroppedConnectionsGoSilent(t *testing.T) {
	r := echo(t, Link{})
	conn := dial(t, r)
	expect(t, bounce(conn, 10, long), nil)
	r.Drop()
	expect(t, bounce(conn, 10, short), os.ErrDeadlineExceeded)
	expect(t, bounce(dial(t, r), 10, long), nil)
}

func TestIdleConnectionsAreDropped(t *testing.T) {
	conn := dial(t, echo(t, Link{IdleLimit: time.Second}))
	expect(t, bounce(conn, 10, long), nil)
	time.Sleep(time.Second + short)
	expect(t, bounce(conn, 10, short), os.ErrDeadlineExceeded)
}
