package hubwire

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
)

// newGRPCServer serves the connections that ask for HTTP/2: monitors, which check
// the hub's health, and parties of a version up to lastOverGRPC, which it refuses.
func newGRPCServer(door credentials.TransportCredentials) *grpc.Server {
	server := grpc.NewServer(
		grpc.Creds(door), grpc.ConnectionTimeout(dialLimit), grpc.MaxConcurrentStreams(1), grpc.MaxHeaderListSize(8<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: PingInterval, Timeout: PingTimeout, MaxConnectionIdle: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: PingInterval / 2, PermitWithoutStream: true}))
	link := grpc.StreamDesc{StreamName: "Link", ServerStreams: true, ClientStreams: true, Handler: refuseVersion}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "fedcomm.Hub", Streams: []grpc.StreamDesc{link}}, nil)
	return server
}

// lastOverGRPC is the last version whose link was a gRPC stream, with a frame in each message.
const lastOverGRPC = 2

func refuseVersion(_ any, stream grpc.ServerStream) error {
	var head [headSize]byte
	if err := stream.RecvMsg(&head); err != nil {
		return err
	}
	join, _ := parseHead(&head)
	_, refusal := ReadJoin(Frame{Kind: KindJoin, Index: min(join.Index, lastOverGRPC)})
	failure := Failure(refusal)
	return stream.SendMsg(append(failure.appendHead(nil), failure.Body.Bytes...))
}

// codec reads a frame's head, and writes bytes as they are.
type codec struct{}

func init() { encoding.RegisterCodecV2(codec{}) }

func (codec) Name() string { return "fedcomm" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	data, _ := v.([]byte)
	return mem.BufferSlice{mem.SliceBuffer(data)}, nil
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if head, ok := v.(*[headSize]byte); ok {
		data.CopyTo(head[:])
	}
	return nil
}
