package tcp_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/communicator"
)

// capture records the packets on host 1's wire, until stop returns them.
func capture(t *testing.T) (stop func() []byte) {
	const everyProtocol = unix.ETH_P_ALL << 8 // in network order
	wire, err := net.InterfaceByName("wire1")
	if err != nil {
		t.Fatal(err)
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, everyProtocol)
	err = errors.Join(err, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: wire.Index}))
	if err != nil {
		t.Fatal(err)
	}
	socket, done := os.NewFile(uintptr(fd), "capture"), make(chan []byte)
	go func() {
		var packets bytes.Buffer
		for packet := make([]byte, 1<<16); ; {
			n, err := socket.Read(packet)
			packets.Write(packet[:n])
			if err != nil {
				done <- packets.Bytes()
				return
			}
		}
	}()
	return func() []byte {
		_ = socket.Close()
		return <-done
	}
}

func TestACaptureBetweenHostsShowsNothingUnlessEncryptionIsOff(t *testing.T) {
	if !insideNetwork(t) {
		return
	}
	markers := []string{"the job's name", "a value in a sum", "a broadcast value", "a message's text"}
	for _, mode := range []string{"", "off"} {
		j := newJob(t, 2, settings{"encryption": mode, "job": markers[0]})
		j.spread(t)
		stop := capture(t)
		j.each(t, func(c *communicator.Comm) error {
			ctx, message := t.Context(), []byte(markers[3])
			err := errors.Join(communicator.Allreduce(ctx, c, []byte(markers[1]), communicator.Sum), communicator.Broadcast(ctx, c, []byte(markers[2]), 0))
			if c.Rank() == 0 {
				return errors.Join(err, communicator.Send(ctx, c, message, 1, 0))
			}
			_, failure := communicator.Receive(ctx, c, message, 0, 0)
			return errors.Join(err, failure)
		})
		packets := stop()
		// The greeting shows that the capture works.
		if !bytes.Contains(packets, []byte("fedcomm-tcp")) {
			t.Errorf("the capture's %d bytes hold no greeting", len(packets))
		}
		for _, marker := range markers {
			if seen := bytes.Contains(packets, []byte(marker)); seen != (mode == "off") {
				t.Errorf("with encryption %q, %q is on the wire: %v", mode, marker, seen)
			}
		}
	}
}

// flipping forwards to a host, and flips one bit of what each connection carries there.
func flipping(t *testing.T, target string, bit int64) (address string) {
	listener, err := net.Listen("tcp", "10.77.0.254:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(from net.Conn) {
		defer from.Close()
		to, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer to.Close()
		go func() {
			defer from.Close()
			_, _ = io.Copy(from, to)
		}()
		// An end that closes early ends each of these copies.
		_, _ = io.CopyN(to, from, bit/8)
		victim, _ := io.ReadAll(io.LimitReader(from, 1))
		for _, b := range victim {
			_, _ = to.Write([]byte{b ^ 1<<(bit%8)})
		}
		_, _ = io.Copy(to, from)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go forward(conn)
		}
	}()
	return listener.Addr().String()
}

var errWrong = errors.New("a wrong value was delivered")

// carry sums 1 MiB, or has rank 1 send as much to rank 0.
func carry(ctx context.Context, c *communicator.Comm, message bool) (err error) {
	values, want := slices.Repeat([]int64{3}, 1<<17), int64(3)
	switch {
	case !message:
		want = 6
		err = communicator.Allreduce(ctx, c, values, communicator.Sum)
	case c.Rank() == 1:
		err = communicator.Send(ctx, c, values, 0, 0)
	default:
		_, err = communicator.Receive(ctx, c, values, 1, 0)
	}
	if err == nil && (slices.Min(values) != want || slices.Max(values) != want) {
		return errWrong
	}
	if err != nil {
		return err
	}
	return c.Barrier(ctx)
}

func TestAFlippedBitIsAnErrorAndNeverAWrongValue(t *testing.T) {
	if !insideNetwork(t) {
		return
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 10 {
		// It falls after the handshake. The first two rounds show what it does to a plain link.
		bit, message, plain := 8*(8<<10)+random.Int64N(8*(200<<10)), round%2 == 1, round < 2
		j := newJob(t, 2, settings{"encryption": map[bool]string{true: "off"}[plain]})
		j.spread(t)
		if message {
			j.own[1]["address"] = flipping(t, j.common["address"], bit)
		} else {
			j.own[1]["listen"], j.own[1]["advertise"] = ":9092", flipping(t, "10.77.0.2:9092", bit)
		}
		errs := make([]error, 2)
		j.each(t, func(c *communicator.Comm) error {
			errs[c.Rank()] = carry(t.Context(), c, message)
			return nil
		})
		if plain {
			if !errors.Is(errors.Join(errs...), errWrong) {
				t.Errorf("round %d: without encryption the flip gave %v", round, errs)
			}
			continue
		}
		// The sender may see the link end before it hears why.
		receiver, sender := errs[1], errs[0]
		if message {
			receiver, sender = sender, receiver
		}
		err := expect(receiver, communicator.ErrTampered, "was altered on its way")
		if err != nil || !errors.Is(sender, communicator.ErrTampered) && !errors.Is(sender, communicator.ErrPeerLost) {
			t.Errorf("round %d, bit %d: %v; the sender got %v", round, bit, err, sender)
		}
	}
}

func TestOneRankCannotTurnEncryptionOff(t *testing.T) {
	t.Parallel()
	j := newJob(t, 2, nil)
	j.own[1] = settings{"encryption": "off"}
	ctx, cancel := context.WithCancel(t.Context())
	waiting := make(chan error)
	go func() {
		_, err := j.join(ctx, 0)
		waiting <- err
	}()
	j.refused(t, []int{1}, communicator.ErrInvalid, "encryption is off at one rank", "COMMUNICATOR_ENCRYPTION")
	cancel()
	if err := <-waiting; !errors.Is(err, context.Canceled) {
		t.Errorf("rank 0 gave %v", err)
	}
}
