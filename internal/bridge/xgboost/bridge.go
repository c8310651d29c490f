// Package xgboost lets an unmodified XGBoost worker on this machine train through a Comm.
//
// On the direct route the worker's calls are taken inside its process, and [Rules] answers them.
// A [Bridge] serves the other two. On one it plays XGBoost's federated gRPC server, and so sees
// typed sums, which a Comm can mask. On the other it plays the rabit tracker, and
// carries the worker's connections to its peers as streams of bytes.
package xgboost

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge"
)

const loopback = "127.0.0.1"

// Options describe this rank's worker.
type Options struct {
	Version            string  // of XGBoost; empty if unknown
	Routes             []Route // that the worker can take; empty for the two that a Bridge serves
	AllowPeerVisible   bool    // consents to those two in a federation
	FromPython         bool    // the worker also makes the Python package's checks
	CalibrationFailure string  // why Routes lacks the direct route

	Listen string      `json:"-"` // the federated server's address; empty for any port on loopback
	TLS    *tls.Config `json:"-"`
	Output io.Writer   `json:"-"` // for what the worker prints through its tracker
}

// Bridge serves one worker, which may initialise its communicator any number of times.
type Bridge struct {
	comm    *communicator.Comm // a group of the bridge's own, so that its tags and its end disturb nobody
	options Options
	route   Route

	ctx     context.Context // ends with the first failure, or with Close
	cancel  context.CancelCauseFunc
	unhook  func() bool
	serving sync.WaitGroup

	tracker, server net.Listener
	grpc            *grpc.Server

	turn     sync.Mutex // held while a worker's call uses comm; guards the next two
	starts   int
	sequence uint64 // of the federated call that comes next

	arrived  atomic.Bool // the worker has called
	tunnels  atomic.Pointer[tunnels]
	finished atomic.Pointer[communicator.Error] // names the first peer that finished before this worker
	used     atomic.Bool                        // the worker has sent what looks like training
}

// Start agrees with the other ranks' bridges, and begins to serve. If ctx ends
// before Close, the job is aborted.
func Start(ctx context.Context, parent *communicator.Comm, options Options) (*Bridge, error) {
	comm, err := openGroup(ctx, parent)
	if err != nil {
		return nil, err
	}
	b := &Bridge{comm: comm, options: options}
	b.route, err = agree(ctx, comm, options)
	if err == nil {
		err = b.recordConsent()
	}
	if err == nil {
		err = b.listen()
		if err != nil {
			comm.Abort(err)
		}
	}
	if err != nil {
		_ = comm.Close() // the first failure is the one to report
		return nil, err
	}
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.unhook = context.AfterFunc(ctx, func() { b.abort(context.Cause(ctx)) })
	b.grpc = b.newServer()
	b.serving.Go(func() { _ = b.grpc.Serve(b.server) }) // it ends only by Stop
	b.serving.Go(b.serveTracker)
	return b, nil
}

// recordConsent covers each route that the worker may yet take.
func (b *Bridge) recordConsent() error {
	shown := b.whoSeesWhat(b.route)
	if b.route == federatedRoute && !b.options.FromPython {
		shown += ". Or else " + b.whoSeesWhat(rabitRoute)
	}
	return bridge.RecordConsent(b.comm, "xgboost", "allow-peer-visible", shown)
}

func (b *Bridge) listen() (err error) {
	b.server, err = listenFederated(b.options)
	if err != nil {
		return err
	}
	b.tracker, err = net.Listen("tcp", loopback+":0")
	if err != nil {
		_ = b.server.Close()
		return fmt.Errorf("cannot listen as XGBoost's tracker: %w; check that loopback is up, and this process's limit on open files", err)
	}
	return nil
}

func portOf(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

// Route is the best route that all ranks' workers can take.
func (b *Bridge) Route() Route { return b.route }

// Arguments returns what a worker gives XGBoost's communicator to take a route.
func (b *Bridge) Arguments(route Route) map[string]any {
	if route == federatedRoute {
		return map[string]any{
			"dmlc_communicator": "federated", "federated_rank": b.comm.Rank(), "federated_world_size": b.comm.Size(),
			"federated_server_address": b.serverAddress(),
		}
	}
	arguments := map[string]any{
		"dmlc_communicator": "rabit", "dmlc_tracker_uri": loopback, "dmlc_tracker_port": portOf(b.tracker),
		"dmlc_task_id": strconv.Itoa(b.comm.Rank()),
		// Streams do not show when the worker is waiting, so it must enforce the limit. It counts milliseconds in 32 bits.
		"dmlc_timeout": int(min(math.Ceil(b.comm.Options().Timeout.Seconds()), math.MaxInt32/1000)),
	}
	if b.comm.Info().Isolated {
		// On a GPU the worker would load NCCL, and dial the other parties itself.
		arguments["dmlc_nccl_path"] = "/nccl-would-bypass-the-federation/so-train-on-the-cpu"
	}
	return arguments
}

// begin waits until every rank's worker has arrived, by the same route. The caller holds b.turn.
func (b *Bridge) begin(route Route) error {
	b.arrived.Store(true)
	b.tunnels.Load().finish()
	byRabit := make([]uint8, b.comm.Size())
	if route == rabitRoute {
		byRabit[b.comm.Rank()] = 1
	}
	if err := communicator.Allgather(b.ctx, b.comm, byRabit); err != nil {
		return err
	}
	if rabit, other := slices.Index(byRabit, 1), slices.Index(byRabit, 0); rabit >= 0 && other >= 0 {
		return blame(b.comm, communicator.ErrMismatch, rabit, "the XGBoost of %s came by the rabit route, but that of %s by the federated route; give all the same dmlc_communicator", b.comm.Describe(other))
	}
	b.starts++
	if b.starts == 1 {
		b.comm.Options().Logger.Info(b.whoSeesWhat(route))
	}
	b.finished.Store(nil)
	return nil
}

func (b *Bridge) whoSeesWhat(route Route) string {
	const sketches = "its sketches show real feature values to the other ranks"
	if route == federatedRoute {
		return "XGBoost takes the federated route: " + bridge.Histograms(b.comm) + "; " + sketches
	}
	hub := ""
	if b.comm.Info().MasksSums {
		hub = "the hub sees nothing, but "
	} else if b.comm.Info().Isolated {
		hub = "secure aggregation is off, so the hub sees all traffic; "
	}
	return "XGBoost takes the rabit route: " + hub + "ring neighbours see partial sums; " + sketches + "; it opens two unauthenticated ports on every interface"
}

var errClosed = errors.New("the bridge is closed")

// err returns the first failure, if there has been one.
func (b *Bridge) err() error {
	if err := context.Cause(b.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// abort ends the job over a failure that the other ranks may not know of.
// For one that they all know, b.cancel is enough.
func (b *Bridge) abort(err error) {
	if b.ctx.Err() == nil {
		b.cancel(err)
		b.comm.Abort(err)
	}
}

// Fail aborts the job because the worker has failed. It returns the cause behind
// that failure, or nil if it is the worker's own. inCall says that the worker may
// have failed in a collective call. All parties see the reason.
func (b *Bridge) Fail(reason string, inCall bool) error {
	if err := b.err(); err != nil {
		b.comm.Abort(err)
		return err
	}
	if early := b.finished.Load(); early != nil && inCall {
		b.abort(early)
		return early
	}
	b.abort(errors.New(reason))
	return nil
}

// Close waits until what the worker has sent is on its way, and stops serving.
// It returns the first failure, if there was one.
func (b *Bridge) Close() error {
	b.unhook()
	b.tunnels.Load().finish()
	b.cancel(errClosed)
	b.grpc.Stop()
	_ = b.tracker.Close()
	b.serving.Wait()
	b.tunnels.Load().finish() // in case a worker was just starting
	if !b.used.Load() && b.err() == nil && b.comm.Size() > 1 {
		b.comm.Options().Logger.Warn("XGBoost sent no histograms to the other ranks, so whatever it trained saw only this one's rows; " +
			"train on the thread that started its communicator, and not in worker threads or processes")
	}
	return errors.Join(b.err(), b.comm.Close())
}
