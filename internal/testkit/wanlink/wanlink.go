// Package wanlink forwards loopback TCP connections over a simulated link, for
// tests and benchmarks. The link has a delay and a rate, and fails on request. It
// loses no packets, and the TCP handshake itself is not delayed.
package wanlink

import (
	"context"
	"net"
	"sync"
	"time"
)

// Link describes the path of each connection. The zero Link is fast and sound.
type Link struct {
	RoundTrip time.Duration // half of it in each direction
	Rate      float64       // bits a second in each direction; 0 is no limit
	Shared    bool          // the relay's connections share Rate, as one site's do
	IdleLimit time.Duration // drop a connection that was silent for this long, as Drop does; 0 is never
	Patience  time.Duration // how long a client waits for a target that is not listening yet
	// Watch, if set, is called before each run of n bytes is delivered, which waits
	// for it. Its connection has carried sent bytes up so far.
	Watch func(d Direction, n int, sent int64)
}

// Direction is the way that bytes travel.
type Direction int

// The directions.
const (
	Up   Direction = iota // from the client to the target
	Down                  // from the target to the client
)

// Counts is what a relay has carried since it started.
type Counts struct {
	Up          int64 `json:"up"`   // bytes
	Down        int64 `json:"down"` // bytes
	Connections int   `json:"connections"`
}

// Relay listens on loopback and forwards to one target.
type Relay struct {
	link     Link
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
	pacers   [2]pacer // of a shared link

	mu          sync.Mutex
	target      string
	downUntil   time.Time
	flows       map[*flow]bool
	resumed     chan struct{} // non-nil while stalled
	carried     [2]int64
	triggers    [2]*trigger
	connections int
}

type trigger struct {
	at     int64
	action func()
}

// Start relays to target, which need not be listening yet: a client whose
// connection cannot be passed on has it reset.
func Start(target string, link Link) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{link: link, target: target, listener: listener, stop: stop, flows: map[*flow]bool{}}
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.forward(ctx, client.(*net.TCPConn)) })
		}
	})
	return r, nil
}

// Address returns the HOST:PORT for clients to dial.
func (r *Relay) Address() string { return r.listener.Addr().String() }

// Redirect gives new connections another target, and returns the old one. With none, they are reset.
func (r *Relay) Redirect(target string) (old string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, r.target = r.target, target
	return old
}

// Counts returns the totals so far.
func (r *Relay) Counts() Counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Counts{Up: r.carried[Up], Down: r.carried[Down], Connections: r.connections}
}

// Cut resets both ends of every open connection, losing the bytes in flight.
// New connections work.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for f := range r.flows {
		f.cut()
	}
}

// Outage cuts every connection, and resets new ones for some time. It does not wait.
func (r *Relay) Outage(d time.Duration) {
	r.mu.Lock()
	r.downUntil = time.Now().Add(d)
	r.mu.Unlock()
	r.Cut()
}

// Drop forgets every open connection, as a firewall does: nothing more passes,
// and neither end is told. New connections work.
func (r *Relay) Drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for f := range r.flows {
		f.dropped.Store(true)
	}
}

// Stall holds everything back, on new connections too, until Resume.
func (r *Relay) Stall() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resumed == nil {
		r.resumed = make(chan struct{})
	}
}

// Resume ends a stall. Nothing is lost.
func (r *Relay) Resume() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resumed != nil {
		close(r.resumed)
		r.resumed = nil
	}
}

// After calls action once, when n more bytes have been delivered in direction d
// and the next is about to be. That connection waits for it, so After(Up, n,
// r.Cut) cuts at an exact byte. It replaces any action that is still waiting in
// that direction; a nil action only removes it.
func (r *Relay) After(d Direction, n int64, action func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.triggers[d] = nil
	if action != nil {
		r.triggers[d] = &trigger{at: r.carried[d] + n, action: action}
	}
}

// Close cuts all connections and stops listening.
func (r *Relay) Close() {
	_ = r.listener.Close() // only a second Close fails
	r.stop()
	r.running.Wait()
}

// admit counts and returns how many of n bytes may be delivered now. If none
// may, it returns what to do before asking again.
func (r *Relay) admit(ctx context.Context, d Direction, n int) (int, func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if resumed := r.resumed; resumed != nil {
		return 0, func() {
			select {
			case <-resumed:
			case <-ctx.Done():
			}
		}
	}
	if t := r.triggers[d]; t != nil && n > 0 {
		n = int(min(int64(n), t.at-r.carried[d]))
		if n == 0 {
			r.triggers[d] = nil
			return 0, t.action
		}
	}
	r.carried[d] += int64(n)
	return n, nil
}
