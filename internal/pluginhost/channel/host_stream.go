package channel

import (
	"context"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

// streamTransfer sends or receives over gRPC. Cancelling the stream could drop
// a message on its way here, so it closes its own side and waits for the verdict.
func (p *Plugin) streamTransfer(ctx context.Context, action pb.TransferRequest_Action, peer int, tag uint64, data, room []byte) (int, error) {
	p.beginWait()
	defer p.endWait()
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	sent := make(chan pb.Communicator_TransferClient, 1)
	defer context.AfterFunc(ctx, func() {
		overdue := time.AfterFunc(stopLimit, func() { p.kill("did not let go of a cancelled call") })
		defer overdue.Stop()
		select {
		case stream := <-sent:
			_ = stream.CloseSend() // Recv reports a broken stream
			<-streamCtx.Done()
		case <-streamCtx.Done():
		}
	})()

	stream, err := p.client.Transfer(streamCtx)
	if err != nil {
		return 0, p.lost(err)
	}
	// If Send fails, Recv says why.
	_ = stream.Send(&pb.TransferRequest{Action: action, Peer: int32(peer), Tag: tag, Data: data, Room: uint32(len(room))})
	sent <- stream
	reply, err := stream.Recv()
	if err != nil {
		return 0, p.lost(err)
	}
	if err := p.failure(reply.GetFailure()); err != nil {
		return 0, err
	}
	n := max(int(reply.GetLength()), len(reply.GetData()))
	if n > communicator.MaxMessage || len(reply.GetData()) < min(n, len(room)) {
		return 0, p.broken("reported an impossible length")
	}
	copy(room, reply.GetData())
	return n, nil
}

// streamRun makes a call over gRPC.
func (p *Plugin) streamRun(ctx context.Context, g *group, call *communicator.Call, buf *chunk.Slices) error {
	p.beginWait()
	defer p.endWait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := p.client.Run(ctx)
	if err != nil {
		return p.interrupted(ctx, err)
	}
	header := call.Header()
	// If a Send fails, Recv says why.
	_ = stream.Send(&pb.RunRequest{Item: &pb.RunRequest_Call{Call: &pb.Call{
		Group: g.id, Header: header[:], Counts: convert[int64](call.Counts), Chunks: uint64(buf.Len()),
	}}})
	for sent, answered := 0, 0; ; answered++ {
		for ; sent < min(buf.Len(), answered+p.info.Window); sent++ {
			sizes, total := blockSizes(buf, sent)
			c := &pb.Chunk{Data: make([]byte, total), Sizes: sizes}
			copyIn(c.GetData(), call, g.rank, buf, sent)
			_ = stream.Send(&pb.RunRequest{Item: &pb.RunRequest_Chunk{Chunk: c}})
		}
		reply, err := stream.Recv()
		if err != nil {
			return p.interrupted(ctx, err)
		}
		if status := reply.GetStatus(); status.GetFailure() != nil || status != nil && answered == buf.Len() {
			return p.failure(status.GetFailure())
		}
		if answered == buf.Len() || reply.GetChunk() == nil {
			return p.broken("answered a call with the wrong number of chunks")
		}
		if _, total := blockSizes(buf, answered); len(reply.GetChunk().GetData()) != total {
			return p.broken("answered with a chunk of the wrong length")
		}
		copyOut(reply.GetChunk().GetData(), call, g.rank, buf, answered)
	}
}

func blockSizes(buf *chunk.Slices, j int) (sizes []uint32, total int) {
	for b := range buf.Blocks() {
		lo, hi := buf.Span(j, b)
		sizes, total = append(sizes, uint32(hi-lo)), total+hi-lo
	}
	return sizes, total
}
