package hubwire

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

// newGRPCServer serves the connections that ask for HTTP/2, by which monitors check the hub's health.
func newGRPCServer(door credentials.TransportCredentials) *grpc.Server {
	return grpc.NewServer(
		grpc.Creds(door), grpc.ConnectionTimeout(dialLimit), grpc.MaxConcurrentStreams(1), grpc.MaxHeaderListSize(8<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: PingInterval, Timeout: PingTimeout, MaxConnectionIdle: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: PingInterval / 2, PermitWithoutStream: true}),
		grpc.UnknownServiceHandler(refuseProtocol))
}

func refuseProtocol(any, grpc.ServerStream) error {
	return status.Errorf(codes.Unimplemented, "the hub speaks version %d of the protocol, and this party another; use one version of fedcomm everywhere", Version)
}
