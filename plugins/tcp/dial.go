package tcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/handshake"
)

const (
	connectLimit   = 10 * time.Second
	handshakeLimit = 20 * time.Second
	// spareStrangers is how many unproven connections may wait, beyond two for each rank.
	spareStrangers = 256
)

// keepAlive finds a host that has lost power or its network, in about 30 s.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

type purpose string

const (
	toJoin    purpose = "join"  // then serves as the control link
	toProbe   purpose = "probe" // rank 0 checks an advertised address
	toCheck   purpose = "check" // a rank tries its settings, and does not join
	toControl purpose = "control"
	toCarry   purpose = "data"
)

// hello is the dialler's part of a handshake.
type hello struct {
	Purpose    purpose
	From, To   int
	Size       int
	Generation string
	Job        string              `json:",omitempty"`
	Group      uint64              `json:",omitempty"`
	Card       card                `json:",omitzero"`
	Failure    *communicator.Error `json:",omitempty"` // why a joining rank cannot take part
}

// answer is the acceptor's part.
type answer struct {
	Generation string
	Refusal    *communicator.Error `json:",omitempty"`
}

// card says how to reach a rank.
type card struct {
	Address endpoint
	Host    string
	Socket  string // for shared memory; empty if that is off
}

func listen(network, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), network, address)
}

func connect(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectLimit, KeepAliveConfig: keepAlive}
	return dialer.DialContext(ctx, network, address)
}

// greet makes the dialler's handshake, and closes conn if it fails. A frozen
// peer holds it up until ctx ends, as it would any call.
func (b *backend) greet(ctx context.Context, conn net.Conn, h hello) (generation string, err error) {
	h.From, h.Size, h.Job = b.rank, b.size, b.job
	var reply answer
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = handshake.Dial(conn, b.token, h, &reply)
	if !stop() {
		err = context.Cause(ctx)
	} else if err == nil && reply.Refusal != nil {
		err = communicator.AsError(reply.Refusal)
	}
	if err != nil {
		_ = conn.Close() // the first failure is the one to report
	}
	return reply.Generation, err
}

// dial opens a connection to a rank of this job.
func (b *backend) dial(ctx context.Context, network, address string, h hello) (net.Conn, error) {
	conn, err := connect(ctx, network, address)
	if err == nil {
		h.Generation = b.generation
		_, err = b.greet(ctx, conn, h)
	}
	return conn, err
}

// open binds this rank's listeners, and returns its card.
func (b *backend) open(source string) (card, error) {
	listener, err := b.bind(source)
	if err != nil {
		return card{}, communicator.Errorf(communicator.ErrInvalid, b.rank, "rank %d cannot listen: %v", b.rank, err)
	}
	b.listeners = append(b.listeners, listener)
	mine := card{Address: b.advertised(source, listener.Addr().(*net.TCPAddr).Port), Host: b.host}
	if b.sharedMemory {
		// An abstract socket leaves no file, and only this network namespace sees it.
		name := "@fedcomm-" + rand.Text()
		if local, err := listen("unix", name); err != nil {
			b.log.Warn("cannot share memory; using TCP", "error", err)
		} else {
			b.listeners, mine.Socket = append(b.listeners, local), name
		}
	}
	b.log.Debug("listening", "on", listener.Addr().String(), "advertised", mine.Address.String())
	return mine, nil
}

// serve starts to accept connections. The caller holds mu.
func (b *backend) serve() {
	for _, listener := range b.listeners {
		b.spawn(func() {
			for {
				conn, err := listener.Accept()
				if err == nil {
					b.admit(conn)
				} else if b.life.Err() == nil {
					b.log.Warn("cannot accept a connection", "error", err)
					pause(b.life, time.Second)
				} else {
					return
				}
			}
		})
	}
}

// admit starts a handshake. Strangers that sit on the port lose their places,
// oldest first, so they can neither keep a rank out nor use up descriptors.
func (b *backend) admit(conn net.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		_ = conn.Close()
		return
	}
	if b.strangers = append(b.strangers, conn); len(b.strangers) > 2*b.size+spareStrangers {
		_ = b.strangers[0].Close()
		b.strangers = b.strangers[1:]
	}
	b.spawn(func() {
		if err := b.accept(conn); err != nil {
			report := b.log.Debug
			if errors.Is(err, handshake.ErrToken) || errors.Is(err, handshake.ErrVersion) || errors.As(err, new(*communicator.Error)) {
				report = b.log.Warn
			}
			report("refused a connection", "from", fmt.Sprint(conn.RemoteAddr()), "reason", err)
			_ = conn.Close()
		}
	})
}

var errEnded = errors.New("this rank is done with the job or the group")

func (b *backend) accept(conn net.Conn) error {
	ctx, cancel := context.WithTimeout(b.life, handshakeLimit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var h hello
	session, err := handshake.Accept(conn, b.token, &h)
	stop()

	// The answer is written under the lock, so nothing can be sent ahead of it.
	// It fits the empty socket, and does not wait.
	b.mu.Lock()
	defer b.mu.Unlock()
	b.strangers = slices.DeleteFunc(b.strangers, func(c net.Conn) bool { return c == conn })
	if err != nil {
		return err
	}
	err = b.route(conn, h, func() error { return session.Answer(answer{Generation: b.generation}) })
	if refusal, ok := errors.AsType[*communicator.Error](err); ok {
		_ = session.Answer(answer{Refusal: refusal}) // the dialler fails either way
	}
	return err
}

// route hands a proven connection to its purpose. The caller holds mu.
func (b *backend) route(conn net.Conn, h hello, agree func() error) error {
	switch {
	case b.closing:
		return errEnded
	case h.Job != b.job:
		return invalid("the job %.80q listens there, and not %.80q; set COMMUNICATOR_JOB alike on every rank, and give each job its own COMMUNICATOR_ADDRESS", b.job, h.Job)
	case h.Purpose == toJoin && b.rank == 0:
		return b.enrol(conn, h, agree)
	case h.To != b.rank:
		return invalid("rank %d listens there, and not rank %d", b.rank, h.To)
	case h.Purpose == toCheck && h.Size != b.size:
		return invalid("rank 0 has a world of %d ranks, and not %d; set COMMUNICATOR_WORLD_SIZE alike on every rank", b.size, h.Size)
	case h.Purpose == toCheck:
	case h.Generation != b.generation || h.From < 0 || h.From >= b.size || h.From == b.rank:
		return invalid("another run of the job listens there")
	case h.Purpose == toCarry:
		return b.group(h.Group).accept(conn, b.peers[h.From], agree)
	}
	if err := agree(); err != nil {
		return err
	}
	if h.Purpose != toControl {
		return conn.Close()
	}
	b.attach(b.peers[h.From], conn)
	return nil
}
