package tcp

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/handshake"
)

const (
	connectLimit   = 10 * time.Second
	handshakeLimit = 20 * time.Second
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
	Address    peerAddress         `json:",omitzero"`
	Failure    *communicator.Error `json:",omitempty"` // why a joining rank cannot take part
}

// answer is the acceptor's part.
type answer struct {
	Generation string
	Refusal    *communicator.Error `json:",omitempty"`
}

// peerAddress says how to reach a rank.
type peerAddress struct {
	Address endpoint
	Host    string
	Socket  string // for shared memory; empty if that is off
}

// dialer opens connections in this rank's name.
type dialer struct {
	options
	// generation tells this run of the job from others at its address. It is set
	// before this rank accepts a connection, or opens a second.
	generation string
}

func connect(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectLimit, KeepAliveConfig: keepAlive}
	return dialer.DialContext(ctx, network, address)
}

// greet makes the dialler's handshake, and returns the connection to use in place of
// raw, which it closes if it fails. A frozen peer holds it up until ctx ends, as it
// would any call.
func (d *dialer) greet(ctx context.Context, raw net.Conn, h hello) (conn net.Conn, generation string, err error) {
	h.From, h.Size, h.Job = d.rank, d.size, d.job
	var reply answer
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err = handshake.Dial(raw, d.security, h, &reply)
	if !stop() {
		err = context.Cause(ctx)
	} else if err == nil && reply.Refusal != nil {
		err = communicator.AsError(reply.Refusal)
	}
	if err != nil {
		_ = raw.Close() // the first failure is the one to report
	}
	return conn, reply.Generation, err
}

// dial opens a connection to a rank of this job.
func (d *dialer) dial(ctx context.Context, network, address string, h hello) (net.Conn, error) {
	raw, err := connect(ctx, network, address)
	if err != nil {
		return nil, err
	}
	h.Generation = d.generation
	conn, _, err := d.greet(ctx, raw, h)
	return conn, err
}

// permanentError explains a failed greeting of rank 0, or returns nil if another try may succeed.
func (d *dialer) permanentError(err error) error {
	switch {
	case errors.Is(err, handshake.ErrToken):
		return communicator.Invalidf("cannot join at %v: %v; set COMMUNICATOR_TOKEN to the same secret on every rank", d.address, err)
	case errors.Is(err, handshake.ErrEncryption):
		return communicator.Invalidf("cannot join at %v: %v; remove COMMUNICATOR_ENCRYPTION=off, or on a trusted network set it on every rank", d.address, err)
	case errors.Is(err, handshake.ErrVersion):
		return communicator.Invalidf("cannot join at %v: %v; run one version of fedcomm on every rank", d.address, err)
	case errors.Is(err, handshake.ErrStranger):
		return communicator.Invalidf("cannot join at %v: %v; set COMMUNICATOR_ADDRESS to a free port on rank 0's host", d.address, err)
	case errors.As(err, new(*communicator.Error)):
		return err
	}
	return nil
}

// hostOf returns the IP address of one end of a connection, or "" for a Unix socket.
func hostOf(address net.Addr) string {
	host, _, _ := net.SplitHostPort(address.String())
	return host
}
