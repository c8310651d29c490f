package ncclclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
)

const (
	// voteEvery is how often ranks that are starting NCCL ask whether one has failed.
	voteEvery    = 20 * time.Millisecond
	longestCause = 1024
)

// StartError says that NCCL could not start. Every rank of the group gets the same
// one, and the host communicator still works.
type StartError struct {
	Rank  int // in the group
	Cause string
}

func (e *StartError) Error() string { return e.Cause }

// Open starts NCCL among the ranks of host, whose GPUs are named by devices. It is
// a collective, and what it returns lasts until host closes. Any error but a
// [StartError] aborts the job.
func (p *Plugin) Open(ctx context.Context, host *communicator.Comm, devices []string) (adapter.Direct, error) {
	c, err := newClique(ctx, p, host)
	if err != nil {
		return nil, err
	}
	if _, err := p.winTurn(ctx, host, false); err != nil {
		return nil, fmt.Errorf("starting NCCL: %w", c.abort(err))
	}
	defer p.turn.Unlock()
	err = c.start(ctx, devices)
	if failure, ok := errors.AsType[*StartError](err); ok {
		p.giveUp(fmt.Errorf("it failed earlier, on %s: %w", host.Describe(failure.Rank), failure))
		return nil, failure
	}
	if err != nil {
		return nil, fmt.Errorf("starting NCCL: %w", c.abort(err))
	}
	p.cliques++
	c.started.Store(true)
	return c, nil
}

// start takes two steps, so that what a rank can find out alone leaves no other inside NCCL.
func (c *clique) start(ctx context.Context, devices []string) error {
	p := c.plugin
	open := &Open{Clique: c.id, Devices: devices, Rank: c.host.Rank()}
	if !p.options.Store {
		open.IDs = make([]byte, p.options.Streams*IDSize)
	}
	err := c.together(ctx, func(ctx context.Context) error {
		err := p.prepare(ctx)
		if err != nil || open.Rank != 0 {
			return err
		}
		return p.makeIDs(ctx, open.IDs)
	})
	if err != nil {
		return err
	}
	if err := communicator.Broadcast(ctx, c.host, open.IDs, 0); err != nil {
		return err
	}
	return c.together(ctx, func(ctx context.Context) error {
		_, err := p.ask(ctx, Request{Open: open})
		return err
	})
}

// prepare has the plugin open the GPU, unless it has. Mapping the staging buffer
// shows whether CUDA IPC works.
func (p *Plugin) prepare(ctx context.Context) error {
	if p.failure != nil || p.prepared {
		return p.failure
	}
	if !p.inProcess() {
		if err := p.openStaging(); err != nil {
			return err
		}
	}
	memory, err := p.remap(p.staging)
	if err != nil {
		return err
	}
	_, err = p.ask(ctx, Request{Prepare: &memory})
	p.prepared = err == nil
	return err
}

func (p *Plugin) makeIDs(ctx context.Context, ids []byte) error {
	for at := 0; at < len(ids); at += IDSize {
		id, err := p.ask(ctx, Request{NewID: &struct{}{}})
		if err != nil {
			return err
		}
		copy(ids[at:], id)
	}
	return nil
}

// together takes a step on every rank, and returns a [StartError] on all of them
// if it fails on any. They vote while it runs, since a rank whose peer has failed
// may never finish.
func (c *clique) together(ctx context.Context, step func(ctx context.Context) error) error {
	limit := c.plugin.options.StartLimit
	stepCtx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf(
		"timed out after %v waiting for NCCL to start; check that no firewall blocks it, name its network in NCCL_SOCKET_IFNAME, or raise COMMUNICATOR_JOIN_TIMEOUT", limit))
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		failure = step(stepCtx)
	}()
	defer func() {
		cancel()
		<-done
	}()

	size := int32(c.host.Size())
	for {
		finished, failedRank := int32(0), size
		select {
		case <-done:
			finished = 1
			if failure != nil {
				failedRank = int32(c.host.Rank())
			}
		case <-time.After(voteEvery):
		}
		votes := []int32{finished, failedRank}
		if err := communicator.Allreduce(ctx, c.host, votes, communicator.Min); err != nil {
			return err
		}
		allFinished, firstFailed := votes[0] == 1, votes[1]
		switch {
		case firstFailed == failedRank && failedRank < size:
			return c.shareFailure(ctx, int(firstFailed), c.explain(failure).Error())
		case firstFailed < size:
			return c.shareFailure(ctx, int(firstFailed), "")
		case allFinished:
			return nil
		}
	}
}

// shareFailure returns the cause that one rank gives, on every rank.
func (c *clique) shareFailure(ctx context.Context, rank int, cause string) error {
	text := make([]byte, longestCause)
	copy(text, cause)
	if err := communicator.Broadcast(ctx, c.host, text, rank); err != nil {
		return err
	}
	return &StartError{Rank: rank, Cause: strings.ToValidUTF8(string(bytes.TrimRight(text, "\x00")), "")}
}

// giveUp lets no later group start NCCL, since each failure can leave a thread
// inside it. A plugin that serves nothing else ends, and so frees its GPU memory.
func (p *Plugin) giveUp(failure error) {
	if p.failure == nil {
		p.failure = failure
	}
	if p.cliques == 0 && !p.options.Store {
		p.dismissed = true
		_ = p.link.Close() // the job goes on without it, however it ends
		_ = p.freeStaging()
	}
}
