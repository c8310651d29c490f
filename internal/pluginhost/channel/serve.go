package channel

import (
	"context"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/fedcomm/fedcomm/communicator"
)

// farewellLimit is how long an orphaned plugin may spend telling its peers.
const farewellLimit = 2 * time.Second

// Constructor joins a job.
type Constructor func(context.Context, Config) (communicator.Backend, error)

// Requested returns the name of the linked backend that this process was started to serve.
func Requested() (name string, ok bool) {
	if len(os.Args) != 2 || os.Getenv(cookieKey) != cookieValue {
		return "", false
	}
	return strings.CutPrefix(os.Args[1], ServeFlag)
}

// Serve runs the plugin's end, returns when the host is done, and exits the process if it is gone.
func Serve(construct Constructor) {
	// go-plugin is about to replace os.Stderr with a pipe that loses a dying process's words.
	log := hclog.New(&hclog.LoggerOptions{Output: os.Stderr, JSONFormat: true, Level: hclog.Info})
	s := newServer(construct, log)
	if os.Getenv(cookieKey) == cookieValue {
		// Nobody reads the log of an orphan, and writing it must not end the farewell.
		signal.Ignore(syscall.SIGPIPE)
		go s.followHost(os.Stdin, os.Getppid())
	}
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: versions(s),
		Logger:           log,
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(math.MaxInt32))...)
		},
	})
}

// followHost ends this process with its host.
func (s *server) followHost(lifeline io.Reader, parent int) {
	gone := make(chan struct{}, 2)
	go func() {
		_, _ = io.Copy(io.Discard, lifeline)
		gone <- struct{}{}
	}()
	// A fork of the host keeps the pipe open, but the host's death also sends SIGCONT.
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	go func() {
		for os.Getppid() == parent {
			<-continued
		}
		gone <- struct{}{}
	}()
	<-gone

	time.AfterFunc(farewellLimit, func() { os.Exit(1) })
	// The host removes the socket once connected, but may not have got that far.
	if dir := os.Getenv(plugin.EnvUnixSocketDir); dir != "" {
		sockets, _ := filepath.Glob(filepath.Join(dir, "plugin*"))
		for _, path := range append(sockets, dir) {
			_ = os.Remove(path)
		}
	}
	if j := s.joined.Load(); j != nil && !s.left.Load() {
		j.backend.Abort(communicator.Errorf(communicator.ErrPeerLost, j.info.Rank,
			"the process of %s ended without closing its communicator; see why in its log, then start the job again", j.info.Describe(j.info.Rank)))
	}
	os.Exit(1)
}
