//go:build mpi

package mpi

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
	"github.com/fedcomm/fedcomm/plugins"
)

const (
	// protocol is the version of the notes, the gates and the choice of MPI's calls.
	protocol = 1

	// chunkSize leaves MPI whole messages to tune, up to where its speed is flat.
	chunkSize = 16 << 20
	// yields is how often a waiter gives up its core before it starts to sleep.
	yields = 300
	// farewellLimit bounds the wait for last words to reach the other ranks.
	farewellLimit = 3 * time.Second
	// finishLimit bounds MPI_Finalize, in which most libraries wait for all ranks.
	finishLimit = time.Minute
)

var started atomic.Bool

// New joins the job that an MPI launcher started. MPI lets a process do so once.
func New(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	if started.Swap(true) {
		return nil, communicator.Invalidf("this process has used MPI before, and MPI starts only once; keep one communicator open, and make groups from it")
	}
	// A plugin's shared memory arrives on descriptors 3 to 5.
	if fd, err := strconv.Atoi(os.Getenv("PMI_FD")); err == nil && fd <= 5 && !config.InProcess {
		return nil, communicator.Invalidf("the launcher's link is on descriptor %d, which a plugin does not inherit; start the job with `mpiexec -pmi-port` or `srun --mpi=pmix`", fd)
	}
	b := &backend{lock: make(chan struct{}, 1), inbox: map[route][]operation{}, unread: map[route]int{}, finished: make(chan error, 1)}
	b.life, b.end = context.WithCancel(context.Background())
	joined := make(chan error, 1)
	go func() {
		// The thread that starts MPI must also finish it.
		runtime.LockOSThread()
		err := b.join(config)
		joined <- err
		if err == nil {
			<-b.life.Done()
			b.finished <- b.finish()
		}
	}()
	limit := cmp.Or(config.JoinTimeout, settings.ClusterJoinTimeout)
	select {
	case err := <-joined:
		if err != nil {
			return nil, err
		}
		go b.attend()
		return b, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(limit):
		return nil, communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
			"MPI did not start within %v; check that every rank has COMMUNICATOR=mpi, or raise COMMUNICATOR_JOIN_TIMEOUT", limit)
	}
}

type backend struct {
	info     communicator.Info
	life     context.Context // ends when MPI is to be finished
	end      context.CancelFunc
	finished chan error
	orderly  atomic.Bool // the job ended with nothing pending

	// lock guards MPI, and all that follows. It is a channel so that a wait for it
	// can end while a blocking call holds it.
	lock     chan struct{}
	peers    []peer
	sending  []operation
	arriving []operation
	inbox    map[route][]operation // messages that no Receive has taken
	unread   map[route]int         // messages sent that the peer has not taken
	active   time.Time             // when a note other than a heartbeat last moved
	pulse    pulse
	world    world
	failure  error // of the whole job
	closing  bool
}

// peer is what this rank has heard of another.
type peer struct {
	posted   uint64 // the gates that it had reached, when it last said
	answered uint64 // the last question that it answered
	left     bool
	passed   uint64 // the gates that it had passed when it left
	farewell string
	parted   bool // it has heard this rank's farewell, or said its own
	lost     bool
}

func (b *backend) join(config plugins.Config) error {
	rank, size, err := start()
	if err != nil {
		return err
	}
	// Under no launcher, or another library's, MPI makes each process a world of one.
	if size != config.Size && (config.Size > 0 || size == 1) || config.Rank >= 0 && rank != config.Rank {
		return communicator.Invalidf("%s makes this process rank %d of %d, which is not what a launcher asked for; "+
			"start the job with that library's mpirun, or with srun and its --mpi option, and leave COMMUNICATOR_RANK unset", version(), rank, size)
	}
	if err := agree(rank, size); err != nil {
		return err
	}
	localRank, localSize, err := place()
	if err != nil {
		return err
	}
	b.world.core = spin.Choose(localRank, localSize)
	b.world.home = spin.HomeAt(b.world.core)
	b.info = communicator.Info{
		Name: "mpi", Rank: rank, Size: size, ChunkSize: chunkSize, Linger: finishLimit + 2*silentBeats*beatEvery,
		Facts: map[string]string{"mpi_library": version()},
	}
	b.peers = make([]peer, size)
	b.world.backend, b.world.collective.rank = b, rank
	return nil
}

// agree compares the ranks' protocols. In every version it is the first call after start.
func agree(rank, size int) error {
	all, err := gatherByte(protocol, rank, size)
	if err != nil {
		return err
	}
	if other := slices.IndexFunc(all, func(theirs byte) bool { return theirs != protocol }); other >= 0 {
		return communicator.Errorf(communicator.ErrUnsupported, other,
			"rank %d speaks version %d of the mpi plugin's protocol, and rank %d version %d; install one version on all nodes", other, all[other], rank, protocol)
	}
	return nil
}

func (b *backend) Info() communicator.Info { return b.info }

// await polls MPI until step, which runs under the lock, is done or fails.
func (b *backend) await(ctx context.Context, step func() (done bool, err error)) error {
	return b.awaitWith(ctx, &spin.Poller{}, step)
}

// awaitWith is await for a caller whose waits are alike, so that its poller can learn.
func (b *backend) awaitWith(ctx context.Context, poller *spin.Poller, step func() (bool, error)) (err error) {
	over := func() (done bool) {
		err = context.Cause(ctx)
		if err != nil {
			return true
		}
		select {
		case b.lock <- struct{}{}:
			done, err = b.try(step)
			<-b.lock
		case <-ctx.Done():
		}
		return done || err != nil
	}
	began := time.Now()
	for done := poller.Until(yields, over); !done; done = over() {
		pause(ctx, time.Since(began))
	}
	return err
}

func (b *backend) try(step func() (bool, error)) (bool, error) {
	if b.life.Err() != nil {
		return false, communicator.Closed()
	}
	if done, err := step(); done || err != nil {
		return done, err
	}
	b.progress()
	return step()
}

// pause rests for a small part of the time waited so far, which bounds both
// the delay that polling adds and the CPU that a long wait takes.
func pause(ctx context.Context, waited time.Duration) {
	rest := min(waited/16, 20*time.Millisecond)
	if rest < time.Millisecond {
		nap(rest)
		return
	}
	select {
	case <-time.After(rest):
	case <-ctx.Done():
	}
}

// attend keeps notes moving while no call waits.
func (b *backend) attend() {
	for b.life.Err() == nil {
		var idle time.Duration
		_ = b.await(b.life, func() (bool, error) { // fails only once closed
			b.progress()
			b.beat()
			idle = time.Since(b.active)
			return true, nil
		})
		pause(b.life, idle)
	}
}

func (b *backend) Abort(cause *communicator.Error) {
	b.briefly(func() { b.fail(cause) }, b.flushed)
}

// briefly acts once, and then waits a short time for done.
func (b *backend) briefly(act func(), done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), farewellLimit)
	defer cancel()
	return b.await(ctx, func() (bool, error) {
		if act != nil {
			act()
			act = nil
		}
		return done(), nil
	}) == nil
}

// fail ends the job, and tells the other ranks unless they have told this one.
func (b *backend) fail(err error) {
	if b.failure == nil {
		b.failure = err
		b.announce(noteAbort, communicator.AsError(err))
	}
}

// Close waits until each rank has confirmed that it will send nothing more,
// since MPI may abort a job that sends to a finished rank.
func (b *backend) Close() error {
	clean := false
	allParted := func() bool {
		clean = b.failure == nil && b.world.failure == nil && b.world.gate == nil
		return b.flushed() && !b.world.owed() && !slices.ContainsFunc(b.peers, func(p peer) bool { return !p.parted && !p.lost })
	}
	parted := b.briefly(b.sayFarewell, allParted)
	// The launcher fails a job that skips MPI_Finalize, so a slow rank gets as long as a silent one.
	for waited := farewellLimit; !parted && clean && waited < silentBeats*beatEvery; waited += farewellLimit {
		parted = b.briefly(nil, allParted)
	}
	// A failed job may have calls pending, and MPI_Finalize would wait for them.
	b.orderly.Store(parted && clean)
	b.end()
	select {
	case err := <-b.finished:
		return err
	case <-time.After(finishLimit):
		return communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
			"%s waited %v for the other ranks to close; have all ranks close together", b.info.Facts["mpi_library"], finishLimit)
	}
}

func (b *backend) finish() error {
	if !b.orderly.Load() {
		return nil
	}
	b.lock <- struct{}{}
	defer func() { <-b.lock }()
	return finish()
}
