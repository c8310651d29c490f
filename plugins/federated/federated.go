// Package federated is the communicator between organisations. Each party dials
// out to one hub, over TLS with keys pinned in a roster, and by default masks
// its values so that the hub sees neither them nor their sum. Package hub is the
// server. Programs get this backend from package factory, with
// COMMUNICATOR=federated.
package federated

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/plugins"
)

const (
	defaultJoinTimeout = time.Hour
	// chunkSize is large enough that the host and the plugin seldom wake each other.
	chunkSize = 256 << 10
	// stepSize is smaller, because the hub passes on only whole steps: on a slow
	// link, a reduction ends one step's time after its upload.
	stepSize = 64 << 10
	// heldChunks is equal at all parties, so that they repeat floats in one order.
	heldChunks = hubwire.MaxWindow / chunkSize
)

const pairWarning = "with two parties, each can work out the other's values by taking its own from a sum; they stay hidden from the hub"

// New joins the job that config names, and returns once every party in the roster
// has. It is a [plugins.Constructor].
func New(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	p, err := configure(config)
	if err != nil {
		return nil, err
	}
	if !config.InProcess && os.Getenv("GOMAXPROCS") == "" {
		// Frames pass through several goroutines, which is quickest on one thread.
		runtime.GOMAXPROCS(1)
	}
	p.log.Info("joining as "+p.info.Describe(p.info.Rank), "parties", p.info.Size, "hub", p.address, "roster_fingerprint", p.join.Roster)
	if !p.join.Masked {
		p.log.Warn("secure aggregation is off: the hub sees this party's values, every sum and every message")
	} else if p.info.Size == 2 {
		p.log.Warn(pairWarning)
	}
	if err := p.enter(ctx, cmp.Or(config.JoinTimeout, defaultJoinTimeout)); err != nil {
		return nil, err
	}
	return p, nil
}

func configure(config plugins.Config) (*party, error) {
	id, address, err := roster.FromSettings(config.Settings, config.Rank, config.Size)
	if err != nil {
		return nil, communicator.Invalidf("%v", err)
	}
	mode := cmp.Or(config.Settings["COMMUNICATOR_SECURE_AGGREGATION"], "on")
	p := newParty(id, address, config.Settings["COMMUNICATOR_JOB"], mode != "off", cmp.Or(config.Logger, hclog.NewNullLogger()))
	p.info = communicator.Info{
		Name: "federated", Rank: id.Rank, Size: len(p.left), Names: id.Names(), Host: hex.EncodeToString(p.join.Incarnation),
		Facts:    map[string]string{"roster_fingerprint": p.join.Roster, "secure_aggregation": mode},
		Isolated: true, MasksSums: p.join.Masked, Encrypts: true,
		ChunkSize: chunkSize, Window: heldChunks,
	}
	return p, nil
}

// enter links the party to its hub, and waits for the job to start.
func (p *party) enter(parent context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	greeting, err := p.firstDial(ctx, limit)
	if parent.Err() != nil && err != nil {
		return context.Cause(parent)
	} else if err != nil {
		return err
	}
	// A result or a message is worth waiting out an outage for, which a silent link takes a while to show.
	p.deliveryLimit = min(max(greeting.Grace, 0), longestDelivery) + hubwire.PingInterval + hubwire.PingTimeout
	p.info.Linger = p.deliveryLimit + 3*briefly
	go p.maintain(greeting, limit)
	absent, err := p.awaitStart(ctx)
	if err == nil {
		return nil
	}
	if parent.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		err = communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
			"timed out after %v with no link to the hub at %s; check the hub and the network, or raise COMMUNICATOR_JOIN_TIMEOUT", limit, p.address)
		if len(absent) > 0 {
			err = communicator.Errorf(communicator.ErrTimeout, absent[0],
				"timed out after %v waiting for %s to join; start every party with the same COMMUNICATOR_JOB and COMMUNICATOR_PARTIES, or raise COMMUNICATOR_JOIN_TIMEOUT",
				limit, p.info.DescribeAll(absent))
		}
	}
	p.hangUp()
	return err
}

// awaitStart says now and then who is absent, and returns the last list, if it has a link.
func (p *party) awaitStart(ctx context.Context) (absent []int, err error) {
	const often, again = time.Second, 30 * time.Second
	var said []int
	saidAt := time.Time{}
	for {
		pause, cancel := context.WithTimeout(ctx, often)
		p.mu.Lock()
		p.post(hubwire.Frame{Kind: hubwire.KindAsk})
		err := p.await(pause, &p.changed, func() bool { return p.join.Session != nil })
		absent := p.absent
		if p.link == nil {
			absent = nil // it may be out of date
		}
		p.mu.Unlock()
		cancel()
		if ctx.Err() != nil && err != nil {
			return absent, context.Cause(ctx)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			return absent, err
		}
		if len(absent) > 0 && (!slices.Equal(absent, said) || time.Since(saidAt) > again) {
			p.log.Info("waiting for " + p.info.DescribeAll(absent) + " to join with the same COMMUNICATOR_JOB and COMMUNICATOR_PARTIES")
			said, saidAt = absent, time.Now()
		}
	}
}
