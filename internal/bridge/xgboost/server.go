package xgboost

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/status"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost/pb"
	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
)

// ServerTLS reads the three files that XGBoost's own federated server takes.
func ServerTLS(keyFile, certFile, clientCertFile string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s and %s as the server's key and certificate: %w; give PEM files that match", keyFile, certFile, err)
	}
	text, err := os.ReadFile(clientCertFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the client's certificate: %w; give --client-cert a readable PEM file", err)
	}
	clients := x509.NewCertPool()
	if !clients.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate; give the client's, or its issuer's, as PEM", clientCertFile)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}, nil
}

func listenFederated(o Options) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", cmp.Or(o.Listen, loopback+":0"))
	if err != nil {
		return nil, fmt.Errorf("cannot listen for XGBoost: %w; give --listen as HOST:PORT", err)
	}
	if o.TLS == nil && !address.IP.IsLoopback() {
		return nil, fmt.Errorf("%s is not on loopback, and anyone who reached it could speak for this party; listen on %s, or give the TLS files", o.Listen, loopback)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for XGBoost: %w; give each bridge on this machine a free port of its own", err)
	}
	return listener, nil
}

// serverAddress keeps the host as it was given, since a certificate may hold that name.
func (b *Bridge) serverAddress() string {
	host, _, _ := net.SplitHostPort(b.options.Listen)
	if host == "" || b.server.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		host = loopback
	}
	return net.JoinHostPort(host, strconv.Itoa(portOf(b.server)))
}

func (b *Bridge) newServer() *grpc.Server {
	const window, buffer = 16 << 20, 256 << 10
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(math.MaxInt32), grpc.WaitForHandlers(true), grpc.NumStreamWorkers(1),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window), grpc.ReadBufferSize(buffer), grpc.WriteBufferSize(buffer),
		experimental.BufferPool(bufpool.Bytes),
	}
	if b.options.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(b.options.TLS)))
	}
	s := grpc.NewServer(options...)
	pb.RegisterFederatedServer(s, server{Bridge: b})
	return s
}

// server turns each of the worker's calls into calls on the Comm.
type server struct {
	pb.UnimplementedFederatedServer
	*Bridge
}

type request interface {
	GetSequenceNumber() uint64
	GetRank() int32
}

func (s server) serve(r request, call func() ([]byte, error)) (*pb.Reply, error) {
	s.turn.Lock()
	defer s.turn.Unlock()
	var result []byte
	err := s.admitCall(r)
	if err == nil {
		result, err = call()
	}
	if err != nil {
		s.cancel(err)
		return nil, status.Error(codes.Aborted, context.Cause(s.ctx).Error())
	}
	return &pb.Reply{ReceiveBuffer: result}, nil
}

func (s server) admitCall(r request) error {
	number, expected := r.GetSequenceNumber(), s.sequence
	s.sequence = number + 1
	switch {
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case int(r.GetRank()) != s.comm.Rank():
		return s.refuse(communicator.ErrInvalid, "the XGBoost of %s calls itself rank %d; let the script take federated_rank from the variable FEDERATED_RANK", r.GetRank())
	case number == 0:
		return s.begin(federatedRoute)
	case number != expected:
		return s.refuse(communicator.ErrMismatch, "the XGBoost of %s made call %d when call %d was due; give each worker a bridge of its own", number, expected)
	}
	return nil
}

// refuse aborts the job over this rank's own request.
func (s server) refuse(code communicator.Code, format string, args ...any) error {
	err := blame(s.comm, code, s.comm.Rank(), format, args...)
	s.abort(err)
	return err
}

func (s server) Allreduce(_ context.Context, r *pb.Request) (*pb.Reply, error) {
	return s.serve(r, func() ([]byte, error) {
		call, err := Reduction(s.comm, r.DataType, r.ReduceOperation)
		if err != nil {
			s.abort(err)
			return nil, err
		}
		if call.Type == communicator.Float64 && call.Operator == communicator.Sum {
			s.used.Store(true)
		}
		return r.SendBuffer, s.comm.Do(s.ctx, call, r.SendBuffer)
	})
}

func (s server) Broadcast(_ context.Context, r *pb.BroadcastRequest) (*pb.Reply, error) {
	return s.serve(r, func() ([]byte, error) {
		root, length := int(r.Root), []uint32{uint32(len(r.SendBuffer))}
		if err := communicator.Broadcast(s.ctx, s.comm, length, root); err != nil {
			return nil, err
		}
		if length[0] > math.MaxInt32 {
			return nil, blame(s.comm, communicator.ErrInvalid, root, "%s broadcasts %d bytes, which is more than XGBoost can receive; send less", length[0])
		}
		buf := r.SendBuffer
		if root != s.comm.Rank() {
			buf = make([]byte, length[0])
		}
		return buf, communicator.Broadcast(s.ctx, s.comm, buf, root)
	})
}

func (s server) Allgather(_ context.Context, r *pb.Request) (*pb.Reply, error) {
	return s.serve(r, func() ([]byte, error) {
		if len(r.SendBuffer) > math.MaxInt32/s.comm.Size() {
			return nil, s.refuse(communicator.ErrInvalid, "%s gathers %d bytes from each rank, which is more than XGBoost can receive; send less", len(r.SendBuffer))
		}
		all := make([]byte, len(r.SendBuffer)*s.comm.Size())
		copy(all[len(r.SendBuffer)*s.comm.Rank():], r.SendBuffer)
		return all, communicator.Allgather(s.ctx, s.comm, all)
	})
}

func (s server) AllgatherV(_ context.Context, r *pb.Request) (*pb.Reply, error) {
	return s.serve(r, func() ([]byte, error) {
		parts, err := communicator.Exchange(s.ctx, s.comm, r.SendBuffer)
		return slices.Concat(parts...), err
	})
}
