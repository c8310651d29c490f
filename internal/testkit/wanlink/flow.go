package wanlink

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// Bytes are delivered in pieces that take about this long to send.
	pieceTime = 2 * time.Millisecond
	// The link's queue. It covers the moments when this process is not scheduled.
	queueTime = 30 * time.Millisecond
	// Bytes in flight on a link that has a delay but no rate.
	maxInFlight = 64 << 20
)

// flow is one relayed connection.
type flow struct {
	ctx     context.Context
	cut     context.CancelFunc
	dropped atomic.Bool
	sent    atomic.Int64 // bytes up
	active  atomic.Int64 // when bytes last passed, in Unix nanoseconds
}

// piece is bytes in flight, or else the error that ended them.
type piece struct {
	data []byte
	err  error
	due  time.Time
}

// pacer books time on one direction of a link.
type pacer struct {
	mu   sync.Mutex
	free time.Time
}

// book returns when the last of n bytes will have left.
func (p *pacer) book(n int, rate float64) time.Time {
	now := time.Now()
	if rate == 0 {
		return now
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free.Before(now) {
		p.free = now
	}
	p.free = p.free.Add(time.Duration(float64(n) * 8 / rate * float64(time.Second)))
	return p.free
}

func reset(c *net.TCPConn) { _, _ = c.SetLinger(0), c.Close() }

func (r *Relay) forward(ctx context.Context, client *net.TCPConn) {
	f := &flow{}
	f.ctx, f.cut = context.WithCancel(ctx)
	defer f.cut()
	f.active.Store(time.Now().UnixNano())
	r.mu.Lock()
	r.flows[f] = true
	r.connections++
	target := r.target
	if time.Now().Before(r.downUntil) {
		target = ""
	}
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		delete(r.flows, f)
		r.mu.Unlock()
	}()

	conn, err := new(net.Dialer).DialContext(f.ctx, "tcp", target)
	for end := time.Now().Add(r.link.Patience); err != nil && f.ctx.Err() == nil && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
		conn, err = new(net.Dialer).DialContext(f.ctx, "tcp", target)
	}
	if err != nil {
		reset(client)
		return
	}
	server := conn.(*net.TCPConn)
	resetBoth := func() { reset(client); reset(server) }
	keep := context.AfterFunc(f.ctx, resetBoth)
	pacers := &r.pacers
	if !r.link.Shared {
		pacers = new([2]pacer)
	}
	var both sync.WaitGroup
	both.Go(func() { r.carry(f, Up, &pacers[Up], client, server) })
	both.Go(func() { r.carry(f, Down, &pacers[Down], server, client) })
	both.Wait()
	if keep() && f.ctx.Err() == nil {
		_, _ = client.Close(), server.Close()
	} else {
		resetBoth()
	}
}

// carry moves one direction of a flow until its source ends or it is cut.
func (r *Relay) carry(f *flow, d Direction, p *pacer, from, to *net.TCPConn) {
	size, window := 128<<10, int64(1<<20)
	if perSecond := r.link.Rate / 8; perSecond > 0 {
		size = min(max(int(perSecond*pieceTime.Seconds()), 1), size)
		window = int64(perSecond*(r.link.RoundTrip/2+queueTime).Seconds()) + int64(size)
	} else if r.link.RoundTrip > 0 {
		window = maxInFlight
	}
	room, pieces := semaphore.NewWeighted(window), make(chan piece, 1024)
	go func() {
		defer close(pieces)
		var slab []byte
		for {
			if len(slab) < size {
				slab = make([]byte, 2*size)
			}
			n, err := from.Read(slab[:size])
			if room.Acquire(f.ctx, int64(n)) != nil {
				return
			}
			pieces <- piece{data: slab[:n], err: err, due: p.book(n, r.link.Rate).Add(r.link.RoundTrip / 2)}
			slab = slab[n:]
			if err != nil {
				return
			}
		}
	}()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for next := range pieces {
		if wait := time.Until(next.due); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-f.ctx.Done():
			}
		}
		r.deliver(f, d, next, to)
		room.Release(int64(len(next.data)))
	}
}

// deliver writes a piece, or passes on the end of its source, unless a fault intervenes.
func (r *Relay) deliver(f *flow, d Direction, p piece, to *net.TCPConn) {
	now := time.Now().UnixNano()
	if idle := time.Duration(now - f.active.Swap(now)); r.link.IdleLimit > 0 && idle > r.link.IdleLimit {
		f.dropped.Store(true)
	}
	alive := func() bool { return f.ctx.Err() == nil && !f.dropped.Load() }
	if r.link.Watch != nil && len(p.data) > 0 && alive() {
		r.link.Watch(d, len(p.data), f.sent.Load())
	}
	if d == Up {
		f.sent.Add(int64(len(p.data)))
	}
	for alive() {
		n, first := r.admit(f.ctx, d, len(p.data))
		switch {
		case first != nil:
			first()
		case len(p.data) > 0:
			if _, err := to.Write(p.data[:n]); err != nil {
				// The receiver has gone. What it sent last is still on its way.
				time.AfterFunc(r.link.RoundTrip/2+queueTime, f.cut)
			}
			p.data = p.data[n:]
			if len(p.data) == 0 {
				return
			}
		case errors.Is(p.err, io.EOF):
			_ = to.CloseWrite()
			return
		default:
			f.cut()
		}
	}
}
