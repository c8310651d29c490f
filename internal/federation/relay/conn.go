package relay

import (
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// maxUnread is the most bytes that a connection holds for its reader: the longest message, with TLS's own.
const maxUnread = maxMessage + maxMessage/8

// conn is one connection through the hub, for TLS to run on. A wait on it is ended by closing it.
type conn struct {
	link   *link
	stream uint64
	life   context.Context
	end    context.CancelCauseFunc

	state  wait.Cond
	unread bytes.Buffer
}

func newConn(l *link, stream uint64) *conn {
	c := &conn{link: l, stream: stream}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

func (c *conn) deliver(data []byte) {
	c.state.Lock()
	defer c.state.Unlock()
	if c.life.Err() != nil || c.unread.Len()+len(data) > maxUnread {
		c.end(errOverloaded)
		return
	}
	c.unread.Write(data)
	c.state.Notify()
}

// Read gives all that arrived before the connection ended, and then the cause.
func (c *conn) Read(p []byte) (int, error) {
	c.state.Await(c.life, func() bool { return c.unread.Len() > 0 })
	c.state.Lock()
	defer c.state.Unlock()
	if c.unread.Len() == 0 {
		return 0, context.Cause(c.life)
	}
	return c.unread.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if c.life.Err() != nil {
		return 0, context.Cause(c.life)
	}
	c.link.Post(hubwire.Frame{Kind: hubwire.KindData, Stream: c.stream, Body: hubwire.Concat(p)})
	return len(p), nil
}

func (c *conn) Close() error {
	c.end(errHungUp)
	c.link.remove(c)
	return nil
}

func (*conn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*conn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
