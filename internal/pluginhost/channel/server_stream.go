package channel

import (
	"context"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

func (s *server) Transfer(stream pb.Communicator_TransferServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	go func() {
		_, _ = stream.Recv() // returns when the host closes its side, or this call ends
		cancel(errStopped)
	}()
	room := make([]byte, min(request.GetRoom(), communicator.MaxMessage))
	n, err := s.transfer(ctx, request.GetAction(), int(request.GetPeer()), request.GetTag(), request.GetData(), room)
	if err != nil {
		return stream.Send(&pb.TransferReply{Failure: toFailure(err)})
	}
	return stream.Send(&pb.TransferReply{Data: room[:min(n, len(room))], Length: uint32(n)})
}

func (s *server) Run(stream pb.Communicator_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	header, g := first.GetCall().GetHeader(), s.group(first.GetCall().GetGroup())
	if g == nil || len(header) != len(communicator.Header{}) {
		return errOutOfTurn
	}
	call := communicator.Header(header).Call()
	call.Counts = convert[int](first.GetCall().GetCounts())
	chunks := &streamChunks{stream: stream, group: g}
	err = s.plan(g, &call, &chunks.Cursor)
	if err == nil {
		// Reading ahead keeps the host from blocking in a send while we block in one.
		chunks.arrived = make(chan []byte, s.joined.Load().info.Window)
		go chunks.read()
		unhook := context.AfterFunc(stream.Context(), func() { g.cancel(errStopped) })
		err = g.run(&call, chunks, &chunks.Cursor)
		unhook()
	}
	return stream.Send(&pb.RunReply{Item: &pb.RunReply_Status{Status: toStatus(err)}})
}

// streamChunks serves a call's chunks from its gRPC stream.
type streamChunks struct {
	chunk.Cursor
	stream  pb.Communicator_RunServer
	group   *servedGroup
	arrived chan []byte
	held    [][]byte
}

func (c *streamChunks) read() {
	for range c.Len() {
		request, err := c.stream.Recv()
		if err != nil {
			return
		}
		select {
		case c.arrived <- request.GetChunk().GetData():
		case <-c.stream.Context().Done():
			return
		}
	}
}

func (c *streamChunks) Next() ([][]byte, error) {
	j, blocks, err := c.Take()
	if err != nil {
		return nil, err
	}
	select {
	case data := <-c.arrived:
		c.Pack(j, blocks, data)
		c.held = append(c.held, data)
		return blocks, nil
	case <-c.group.ctx.Done():
		return nil, errStopped
	}
}

func (c *streamChunks) Release() error {
	if err := c.Cursor.Release(); err != nil {
		return err
	}
	data := c.held[0]
	c.held = c.held[1:]
	return c.stream.Send(&pb.RunReply{Item: &pb.RunReply_Chunk{Chunk: &pb.Chunk{Data: data}}})
}
