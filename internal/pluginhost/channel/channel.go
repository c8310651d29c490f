// Package channel connects a host to its plugin process, and holds both ends.
//
// go-plugin starts the process, and gRPC carries control. Calls travel in
// lanes: regions of a file that both processes map, one for each group and for
// each send or receive in progress. Without shared memory they travel in gRPC
// streams. The plugin's standard input is a pipe that only the host holds, so
// its end tells the plugin that the host is gone.
package channel

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

const (
	// Version is the version of plugins/plugin.proto.
	Version = 1
	// ServeFlag, followed by a name, asks a program to serve that linked backend.
	ServeFlag = "--fedcomm-serve-plugin="

	cookieKey   = "FEDCOMM_PLUGIN"
	cookieValue = "a communicator for gradient boosting"
	pluginKey   = "communicator"
)

// The descriptors that a plugin inherits when the host offers shared memory.
const (
	fdMemory = 3 + iota
	fdBellIn
	fdBellOut
)

var handshake = plugin.HandshakeConfig{MagicCookieKey: cookieKey, MagicCookieValue: cookieValue}

// Config has the fields of plugins.Config, which documents them.
type Config struct {
	Settings             map[string]string
	Rank, Size           int
	Timeout, JoinTimeout time.Duration
	Logger               hclog.Logger
	InProcess            bool
}

// service is the one plugin that go-plugin sees.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	server pb.CommunicatorServer
}

func (s service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	pb.RegisterCommunicatorServer(server, s.server)
	return nil
}

func (service) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func versions(server pb.CommunicatorServer) map[int]plugin.PluginSet {
	return map[int]plugin.PluginSet{Version: {pluginKey: service{server: server}}}
}

// withDefaults fills in what a backend left zero. communicator.New checks the ranges
// before it opens a group.
func withDefaults(info communicator.Info) communicator.Info {
	info.ChunkSize, info.Window = cmp.Or(info.ChunkSize, communicator.MaxMessage), cmp.Or(info.Window, 1)
	return info
}

func toFailure(err error) *pb.Failure {
	if err == nil {
		return nil
	}
	e := communicator.AsError(err)
	failure := &pb.Failure{Code: uint32(e.Code), Message: strings.ToValidUTF8(e.Message, "?")}
	if e.Rank != communicator.NoRank {
		failure.Rank = new(int32(e.Rank))
	}
	return failure
}

func toStatus(err error) *pb.Status { return &pb.Status{Failure: toFailure(err)} }

func toCause(failure *pb.Failure) *communicator.Error {
	rank := communicator.NoRank
	if failure != nil && failure.Rank != nil {
		rank = int(failure.GetRank())
	}
	return communicator.Errorf(communicator.Code(failure.GetCode()), rank, "%s", failure.GetMessage())
}

func convert[To, From int | int32 | int64](from []From) []To {
	var to []To
	for _, v := range from {
		to = append(to, To(v))
	}
	return to
}

var errStopped = errors.New("the host gave up the call")
