package channel

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

// server is the plugin's end: it turns requests into calls on the backend.
type server struct {
	pb.UnimplementedCommunicatorServer
	construct Constructor
	log       hclog.Logger
	joined    atomic.Pointer[joined]
	left      atomic.Bool

	memory *memory // nil without shared memory
	bell   bell

	mu      sync.Mutex
	groups  map[uint64]*servedGroup
	regions map[int64]*servedRegion // by offset
}

type joined struct {
	backend communicator.Backend
	info    communicator.Info
}

type servedGroup struct {
	communicator.Group
	size   int
	ctx    context.Context
	cancel context.CancelCauseFunc
	turn   sync.Mutex // held by Run, Fail and Close
}

func newServer(construct Constructor, log hclog.Logger) *server {
	return &server{construct: construct, log: log, groups: map[uint64]*servedGroup{}, regions: map[int64]*servedRegion{}}
}

var errOutOfTurn = status.Error(codes.FailedPrecondition, "the host made a request out of turn")

func (s *server) Join(ctx context.Context, request *pb.JoinRequest) (*pb.JoinReply, error) {
	if s.joined.Load() != nil {
		return nil, errOutOfTurn
	}
	s.log.SetLevel(hclog.LevelFromString(request.GetLogLevel()))
	config := Config{
		Settings: request.GetSettings(), Rank: -1, Size: int(request.GetSize()), Logger: s.log,
		Timeout: time.Duration(request.GetTimeoutNanoseconds()), JoinTimeout: time.Duration(request.GetJoinTimeoutNanoseconds()),
	}
	if request.Rank != nil {
		config.Rank = int(request.GetRank())
	}
	reply := &pb.JoinReply{}
	if request.GetSharedMemory() == layoutVersion && s.inheritMemory() {
		reply.SharedMemory = layoutVersion
	}
	backend, err := s.construct(ctx, config)
	if err != nil {
		return &pb.JoinReply{Failure: toFailure(err)}, nil
	}
	info := withDefaults(backend.Info())
	s.joined.Store(&joined{backend, info})
	reply.Rank, reply.Size, reply.Names, reply.Host, reply.Facts = int32(info.Rank), int32(info.Size), info.Names, info.Host, info.Facts
	reply.ChunkSize, reply.Window, reply.LingerNanoseconds = uint32(info.ChunkSize), uint32(info.Window), int64(info.Linger)
	reply.Isolated, reply.MasksSums, reply.Encrypts = info.Isolated, info.MasksSums, info.Encrypts
	_, reply.Collectives = backend.(communicator.Collectives)
	return reply, nil
}

func (s *server) Abort(_ context.Context, cause *pb.Failure) (*pb.Status, error) {
	j := s.joined.Load()
	if j == nil {
		return nil, errOutOfTurn
	}
	j.backend.Abort(toCause(cause))
	return toStatus(nil), nil
}

func (s *server) Leave(context.Context, *pb.Empty) (*pb.Status, error) {
	j := s.joined.Load()
	if j == nil || s.left.Swap(true) {
		return nil, errOutOfTurn
	}
	return toStatus(j.backend.Close()), nil
}

func (s *server) OpenGroup(ctx context.Context, m *pb.Membership) (*pb.Status, error) {
	j := s.joined.Load()
	if j == nil {
		return nil, errOutOfTurn
	}
	native, ok := j.backend.(communicator.Collectives)
	if !ok {
		return nil, errOutOfTurn
	}
	group, err := native.OpenGroup(ctx, communicator.Membership{ID: m.GetId(), Name: m.GetName(), Ranks: convert[int](m.GetRanks()), Rank: int(m.GetRank())})
	if err != nil {
		return toStatus(err), nil
	}
	g := &servedGroup{Group: group, size: len(m.GetRanks())}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups[m.GetId()] = g
	return toStatus(nil), nil
}

func (s *server) group(id uint64) *servedGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.groups[id]
}

func (s *server) Missing(ctx context.Context, request *pb.GroupRequest) (*pb.MissingReply, error) {
	g := s.group(request.GetGroup())
	if g == nil {
		return &pb.MissingReply{}, nil // it closed while the host was asking
	}
	ranks, err := g.Missing(ctx)
	return &pb.MissingReply{Ranks: convert[int32](ranks), Failure: toFailure(err)}, nil
}

func (s *server) FailGroup(_ context.Context, request *pb.GroupRequest) (*pb.Status, error) {
	return s.endGroup(request.GetGroup(), func(g *servedGroup) error {
		g.Fail(toCause(request.GetCause()))
		return nil
	})
}

func (s *server) CloseGroup(_ context.Context, request *pb.GroupRequest) (*pb.Status, error) {
	return s.endGroup(request.GetGroup(), func(g *servedGroup) error {
		s.mu.Lock()
		delete(s.groups, request.GetGroup())
		s.mu.Unlock()
		return g.Close()
	})
}

// endGroup calls end once no call runs: the host does not wait for a cancelled stream.
func (s *server) endGroup(id uint64, end func(*servedGroup) error) (*pb.Status, error) {
	g := s.group(id)
	if g == nil {
		return nil, errOutOfTurn
	}
	g.cancel(errStopped)
	g.turn.Lock()
	defer g.turn.Unlock()
	return toStatus(end(g)), nil
}

// plan checks a call from the host, and prepares a cursor for its chunks.
func (s *server) plan(g *servedGroup, call *communicator.Call, cursor *chunk.Cursor) error {
	if err := call.Check(g.size); err != nil {
		return err
	}
	info := &s.joined.Load().info
	cursor.Reset(call.Type.Size(), call.Length, call.Counts, info.ChunkSize)
	cursor.Start(info.Window)
	return nil
}

func (g *servedGroup) run(call *communicator.Call, chunks communicator.Chunks, cursor *chunk.Cursor) error {
	g.turn.Lock()
	defer g.turn.Unlock()
	if g.ctx.Err() != nil {
		return errStopped
	}
	if err := g.Run(g.ctx, call, chunks); err != nil {
		return err
	}
	return cursor.Finished()
}

func (s *server) transfer(ctx context.Context, action pb.TransferRequest_Action, peer int, tag uint64, data, room []byte) (int, error) {
	j := s.joined.Load()
	if j == nil {
		return 0, errOutOfTurn
	}
	switch extension, extends := j.backend.(communicator.Extension); {
	case action == pb.TransferRequest_ACTION_SEND:
		return 0, j.backend.Send(ctx, peer, tag, data)
	case action == pb.TransferRequest_ACTION_RECEIVE:
		return j.backend.Receive(ctx, peer, tag, room)
	case action == pb.TransferRequest_ACTION_EXTEND && extends:
		return extension.Extend(ctx, data, room)
	}
	return 0, communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank, "this plugin does not know the request %v; choose or build one that does", action)
}
