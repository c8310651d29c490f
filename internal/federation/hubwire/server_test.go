package hubwire

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func keyFrom(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

var (
	hubKey, partyKey = keyFrom(1), keyFrom(2)
	identity         = roster.Identity{Key: partyKey, Roster: &roster.Roster{Hub: roster.Member{Key: hubKey.Public().(ed25519.PublicKey)}}}
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func listen(t *testing.T, server interface {
	Serve(net.Listener) error
	Stop()
}) (address string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// echo starts a server that sends every frame back.
func echo(t *testing.T) (address string) {
	server := must(NewServer(ServerConfig{
		Key: hubKey, Known: func(key ed25519.PublicKey) bool { return key.Equal(partyKey.Public()) },
		Refused: func(string, error) {}, Unauthenticated: 10, LinksPerKey: 10,
		Serve: func(link *Link, _ ed25519.PublicKey) {
			for f, err := link.Receive(); err == nil; f, err = link.Receive() {
				link.Post(f)
			}
		},
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	return listen(t, server)
}

func dial(t *testing.T) *Link {
	link := must(Dial(bounded(t), echo(t), identity))
	context.AfterFunc(bounded(t), link.Close)
	return link
}

func overHTTP2(key ed25519.PrivateKey) credentials.TransportCredentials {
	config := must(tlsConfig(key, func(*x509.Certificate) error { return nil }))
	config.NextProtos = nil
	return credentials.NewTLS(config)
}

func grpcClient(t *testing.T, address string, key ed25519.PrivateKey) *grpc.ClientConn {
	client := must(grpc.NewClient(address, grpc.WithTransportCredentials(overHTTP2(key))))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestFramesOfEverySizeArriveWholeAndInOrder(t *testing.T) {
	link, data := dial(t), make([]byte, MaxBody)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	sizes := []int{MaxBody}
	for _, edge := range []int{1, smallBody, recordSize, recordSize + smallBody, writeSize, 3 * writeSize} {
		sizes = append(sizes, edge-1, edge, edge+1)
	}
	for i, size := range sizes {
		link.Post(Frame{Kind: kindPing})
		link.Post(Frame{Kind: KindPiece, Index: uint64(i), Body: Concat(data[:size])})
	}
	for i, size := range sizes {
		if f := must(link.Receive()); f.Index != uint64(i) || !bytes.Equal(f.Body.Bytes, data[:size]) {
			t.Fatalf("frame %d came with the index %d and %d bytes, want %d", i, f.Index, len(f.Body.Bytes), size)
		}
	}
}

func TestABodyPastTheLimitCutsTheLink(t *testing.T) {
	link := dial(t)
	link.Post(Frame{Kind: KindPiece, Body: Buffer{Bytes: make([]byte, MaxBody+1)}})
	if _, err := link.Receive(); err == nil {
		t.Error("the frame came back")
	}
}

func TestOnlyAKnownKeyChecksHealthOnTheLinksPort(t *testing.T) {
	address := echo(t)
	for seed, known := range map[byte]bool{2: true, 3: false} {
		answer, err := grpc_health_v1.NewHealthClient(grpcClient(t, address, keyFrom(seed))).Check(bounded(t), &grpc_health_v1.HealthCheckRequest{})
		if (answer.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING) != known {
			t.Errorf("known: %v; got %v and %v", known, answer, err)
		}
	}
}

func TestAnotherProtocolIsRefusedBothWays(t *testing.T) {
	const remedy = "use one version of fedcomm"
	_, err := Dial(bounded(t), listen(t, grpc.NewServer(grpc.Creds(overHTTP2(hubKey)))), identity)
	if !errors.Is(err, communicator.ErrUnsupported) || !strings.Contains(err.Error(), remedy) {
		t.Errorf("a hub that speaks only gRPC gave %v", err)
	}
	err = grpcClient(t, echo(t), partyKey).Invoke(bounded(t), "/fedcomm.Hub/Link", &grpc_health_v1.HealthCheckRequest{}, nil)
	if err == nil || !strings.Contains(err.Error(), remedy) {
		t.Errorf("a party that speaks only gRPC got %v", err)
	}
}
