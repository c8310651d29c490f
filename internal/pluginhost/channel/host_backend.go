package channel

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

const (
	defaultLinger = 4 * time.Second
	longestLinger = time.Hour
	// longestJoin bounds a plugin that has no limit of its own.
	longestJoin = time.Hour
)

// Join has the plugin join its job, and returns it as a backend, which then
// owns the process. If Join fails, the process is stopped.
func (p *Plugin) Join(ctx context.Context, config Config) (communicator.Backend, error) {
	reply, err := p.join(ctx, config)
	if err != nil {
		_ = p.Stop() // the first failure is the one to report
		return nil, err
	}
	if reply.GetCollectives() {
		return collectives{backend{p}}, nil
	}
	return backend{p}, nil
}

func (p *Plugin) join(ctx context.Context, config Config) (*pb.JoinReply, error) {
	request := &pb.JoinRequest{
		Settings: config.Settings, LogLevel: config.Logger.GetLevel().String(),
		TimeoutNanoseconds: int64(config.Timeout), JoinTimeoutNanoseconds: int64(config.JoinTimeout),
	}
	if config.Rank >= 0 {
		request.Rank = new(int32(config.Rank))
	}
	if config.Size > 0 {
		request.Size = new(int32(config.Size))
	}
	if p.shared != nil {
		request.SharedMemory = layoutVersion
	}
	// The plugin's own limit comes first, since it knows who is missing.
	limit := cmp.Or(config.JoinTimeout, longestJoin)
	ctx, cancel := context.WithTimeoutCause(ctx, limit+answerLimit, communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
		"plugin %s did not join its job within %v; check that every rank has started, or raise COMMUNICATOR_JOIN_TIMEOUT", p.name, limit))
	defer cancel()
	p.beginWait()
	reply, err := p.client.Join(ctx, request)
	p.endWait()
	if err != nil {
		return nil, p.interrupted(ctx, err)
	}
	if err := p.failure(reply.GetFailure()); err != nil {
		return nil, err
	}
	if p.shared != nil && reply.GetSharedMemory() != layoutVersion {
		p.shared.close()
		p.shared = nil
	}
	p.info = withDefaults(communicator.Info{
		Name: p.name, Rank: int(reply.GetRank()), Size: int(reply.GetSize()), Names: reply.GetNames(),
		Host: reply.GetHost(), Facts: reply.GetFacts(), Process: p.process.pid,
		Isolated: reply.GetIsolated(), MasksSums: reply.GetMasksSums(), Encrypts: reply.GetEncrypts(),
		ChunkSize: int(reply.GetChunkSize()), Window: int(reply.GetWindow()),
		Linger: min(cmp.Or(time.Duration(reply.GetLingerNanoseconds()), defaultLinger), longestLinger),
	})
	p.log.Debug("joined", "rank", p.info.Rank, "size", p.info.Size, "shared_memory", p.shared != nil)
	return reply, nil
}

// backend is a plugin that has joined.
type backend struct{ p *Plugin }

func (b backend) Info() communicator.Info { return b.p.info }

func (b backend) transfer(ctx context.Context, action pb.TransferRequest_Action, peer int, tag uint64, data, room []byte) (int, error) {
	if b.p.shared != nil {
		return b.p.shared.transfer(ctx, action, peer, tag, data, room)
	}
	return b.p.streamTransfer(ctx, action, peer, tag, data, room)
}

func (b backend) Send(ctx context.Context, peer int, tag uint64, message []byte) error {
	_, err := b.transfer(ctx, pb.TransferRequest_ACTION_SEND, peer, tag, message, nil)
	return err
}

func (b backend) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error) {
	return b.transfer(ctx, pb.TransferRequest_ACTION_RECEIVE, peer, tag, nil, buf)
}

func (b backend) Extend(ctx context.Context, request, reply []byte) (int, error) {
	n, err := b.transfer(ctx, pb.TransferRequest_ACTION_EXTEND, 0, 0, request, reply)
	if n > len(reply) {
		return 0, b.p.broken("reported an impossible length")
	}
	return n, err
}

func (b backend) Alloc(n int) ([]byte, func() error, error) {
	if b.p.shared == nil {
		return nil, nil, nil
	}
	return b.p.shared.alloc(n)
}

func (b backend) Abort(cause *communicator.Error) {
	_ = command(b.p, b.p.client.Abort, toFailure(cause), b.p.info.Linger) // a dead plugin ends the job too
}

func (b backend) Close() error {
	if err := command(b.p, b.p.client.Leave, &pb.Empty{}, b.p.info.Linger); err != nil {
		_ = b.p.Stop() // the first failure is the one to report
		return err
	}
	return b.p.Stop()
}

// collectives is a plugin that runs collectives itself.
type collectives struct{ backend }

func (c collectives) OpenGroup(_ context.Context, members communicator.Membership) (communicator.Group, error) {
	p := c.p
	g := &group{p: p, id: members.ID, rank: members.Rank}
	err := command(p, p.client.OpenGroup, &pb.Membership{
		Id: members.ID, Name: members.Name, Ranks: convert[int32](members.Ranks), Rank: int32(members.Rank),
	}, answerLimit)
	if err != nil {
		return nil, err
	}
	if p.shared != nil {
		g.lane, err = p.shared.openLane(p.info.Window+ahead, p.info.ChunkSize)
		if err != nil {
			return nil, errors.Join(err, g.Close())
		}
	}
	return g, nil
}

type group struct {
	p    *Plugin
	id   uint64
	rank int
	lane *hostLane // nil without shared memory
}

func (g *group) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	buf := chunks.(*chunk.Slices) // a Comm, the only caller, has the whole buffer
	buf.Taken, buf.Released = buf.Len(), buf.Len()
	if g.lane != nil {
		return g.lane.run(ctx, g, call, buf)
	}
	return g.p.streamRun(ctx, g, call, buf)
}

func (g *group) Missing(ctx context.Context) ([]int, error) {
	reply, err := g.p.client.Missing(ctx, &pb.GroupRequest{Group: g.id})
	if err != nil {
		return nil, g.p.died("does not answer")
	}
	return convert[int](reply.GetRanks()), g.p.failure(reply.GetFailure())
}

func (g *group) Fail(cause *communicator.Error) {
	// A dead plugin fails the group too.
	_ = command(g.p, g.p.client.FailGroup, &pb.GroupRequest{Group: g.id, Cause: toFailure(cause)}, g.p.info.Linger)
}

func (g *group) Close() error {
	err := command(g.p, g.p.client.CloseGroup, &pb.GroupRequest{Group: g.id}, g.p.info.Linger)
	if g.lane != nil {
		err = errors.Join(err, g.p.shared.closeLane(g.lane))
	}
	return err
}
