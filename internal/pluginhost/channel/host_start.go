package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

const (
	defaultStartLimit = 30 * time.Second
	exitLimit         = 3 * time.Second
	// longestSocketDir leaves room for go-plugin's names in a socket's path, of about 104 bytes.
	longestSocketDir = 60
)

// Command says how to start a plugin.
type Command struct {
	Name       string // the communicator's type
	Path       string
	Args, Env  []string
	StartLimit time.Duration // zero means 30 s
	StreamOnly bool          // offer no shared memory
	Logger     hclog.Logger
}

// Plugin is a running plugin process.
type Plugin struct {
	name    string
	log     hclog.Logger
	process *process
	session *plugin.Client
	conn    *grpc.ClientConn // nil if the start failed
	client  pb.CommunicatorClient
	shared  *shared // nil without shared memory
	info    communicator.Info

	waiters   atomic.Int32
	waiting   chan struct{}
	killed    atomic.Pointer[string]
	stopped   atomic.Bool
	stop      sync.Once
	stopErr   error
	lastWords sync.WaitGroup
}

// Start starts a plugin process and connects to it. Follow it with Join or Stop.
func Start(ctx context.Context, c Command) (*Plugin, error) {
	p := &Plugin{name: c.Name, log: c.Logger.Named(c.Name), waiting: make(chan struct{}, 1)}
	p.info.Rank = communicator.NoRank
	p.process = newProcess(exec.Command(c.Path, c.Args...), p.log)
	if !c.StreamOnly {
		var pipes []*os.File
		var err error
		p.shared, pipes, err = newShared(p)
		if err != nil {
			p.log.Warn("no shared memory, so calls take the slower gRPC channel", "error", err)
		} else if p.shared != nil {
			defer closeFiles(pipes...)
			p.process.cmd.ExtraFiles = append([]*os.File{p.shared.memory.file}, pipes...)
		}
	}

	sockets := &plugin.UnixSocketConfig{}
	if len(os.TempDir()) > longestSocketDir {
		sockets.TempDir = "/tmp"
	}
	var socketDir string
	limit := cmp.Or(c.StartLimit, defaultStartLimit)
	p.session = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: versions(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		RunnerFunc: func(_ hclog.Logger, spec *exec.Cmd, dir string) (runner.Runner, error) {
			socketDir, p.process.cmd.Env = dir, slices.Concat(c.Env, spec.Env)
			return p.process, nil
		},
		SkipHostEnv:      true,
		StartTimeout:     limit + answerLimit, // ours, below, comes first
		UnixSocketConfig: sockets,
		// Its remarks would repeat our errors. The plugin's own log goes through process.
		Logger:          hclog.NewNullLogger(),
		SyncStdout:      p.process.output.writer(hclog.Debug),
		SyncStderr:      p.process.output.writer(hclog.Info),
		GRPCDialOptions: []grpc.DialOption{grpc.WithIdleTimeout(0), grpc.WithNoProxy()},
	})

	ctx, cancel := context.WithTimeoutCause(ctx, limit, communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
		"it did not answer within %v; check that it is a fedcomm plugin, or raise COMMUNICATOR_PLUGIN_START_TIMEOUT", limit))
	defer cancel()
	unhook := context.AfterFunc(ctx, p.process.kill)
	conn, err := p.connect(ctx)
	// The connection outlives the socket's name, so no crash can leave the name behind.
	_ = os.RemoveAll(socketDir)
	if !unhook() {
		err = context.Cause(ctx)
	} else if err != nil {
		err = p.explain(err)
	}
	if err != nil {
		p.process.kill()
		_ = p.Stop() // the first failure is the one to report
		return nil, fmt.Errorf("cannot start the %s plugin %s: %w", c.Name, c.Path, err)
	}
	p.conn, p.client = conn, pb.NewCommunicatorClient(conn)
	go p.monitor(grpc_health_v1.NewHealthClient(conn), pingEvery)
	p.log.Debug("plugin started", "path", c.Path, "pid", p.process.pid)
	return p, nil
}

func (p *Plugin) connect(ctx context.Context) (*grpc.ClientConn, error) {
	protocol, err := p.session.Client()
	if err != nil {
		return nil, err
	}
	dispensed, err := protocol.Dispense(pluginKey)
	if err != nil {
		return nil, err
	}
	conn := dispensed.(*grpc.ClientConn)
	_, err = grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
	if status.Code(err) == codes.Unimplemented {
		err = nil // any answer shows that it lives, so plugin.proto is all that it need serve
	}
	return conn, err
}

// explain replaces go-plugin's account of a failed start with the cause.
func (p *Plugin) explain(err error) error {
	if p.process.pid == 0 {
		return fmt.Errorf("%w; %s", err, startRemedy(err))
	}
	select {
	case <-p.process.exited:
	case <-time.After(time.Second):
		return err
	}
	switch version := p.process.version.Load(); {
	case version == nil:
		return communicator.Errorf(communicator.ErrPluginDied, communicator.NoRank, "it %s; check that it is a fedcomm plugin, built for this machine", p.process.ending())
	case *version != strconv.Itoa(Version):
		return communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank,
			"it speaks plugin protocol version %s, and this program speaks version %d; rebuild the older of the two with the newer one's fedcomm", *version, Version)
	}
	return err
}

// startRemedy says what to do about a process that could not be started.
func startRemedy(err error) string {
	path, isPath := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return "raise the limit on open files with `ulimit -n`"
	case isPath && path.Op != "fork/exec":
		return "the plugin needs a temporary folder for its socket, so set TMPDIR to one that this user can write to"
	default:
		return "check that the file is an executable for this machine"
	}
}

// dismiss asks the plugin to exit, and waits for that. go-plugin would kill one
// that lacks its controller service, and to such a one the end of its input says as much.
func (p *Plugin) dismiss() {
	if p.conn == nil {
		return
	}
	err := p.conn.Invoke(context.Background(), "/plugin.GRPCController/Shutdown", &pb.Empty{}, &pb.Empty{})
	if status.Code(err) == codes.Unimplemented {
		_ = p.process.lifeline.Close() // fails only if the process has ended
	}
	<-p.process.exited
}

// OnDeath has report called if the process ends badly. Stop waits for it.
func (p *Plugin) OnDeath(report func()) {
	p.lastWords.Go(func() {
		if p.process.Wait(context.Background()) != nil {
			report()
		}
	})
}

// Stop ends the process, politely if it can, and reports one that ended badly.
func (p *Plugin) Stop() error {
	p.stop.Do(func() {
		// go-plugin's own grace period starts only once the plugin has answered.
		overdue := time.AfterFunc(exitLimit, func() { p.kill("did not exit") })
		defer overdue.Stop()
		ended := make(chan error, 1)
		go func() {
			p.dismiss()
			p.session.Kill()
			if p.process.pid != 0 && p.process.Wait(context.Background()) != nil {
				ended <- p.death()
			}
			close(ended)
		}()
		select {
		case p.stopErr = <-ended:
			p.lastWords.Wait()
		case <-time.After(2 * exitLimit):
			p.stopErr = p.died("is stuck in the kernel, and survives being killed")
		}
		p.stopped.Store(true)
		if p.shared != nil {
			p.shared.close()
		}
	})
	return p.stopErr
}
