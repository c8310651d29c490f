package xgboost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/liveness"
)

// After a failure, the worker gets grace to hear of it and say so. It is then
// asked to stop, and gets as long again before it is killed.
const grace = 3 * time.Second

// Run runs a command whose environment leads XGBoost to the bridge, and closes the bridge.
func (b *Bridge) Run(command, environment []string) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	defer context.AfterFunc(b.ctx, func() { time.AfterFunc(grace, stop) })()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env, cmd.SysProcAttr, cmd.WaitDelay = append(environment, b.variables()...), workerAttributes(), grace
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }

	go b.awaitWorker(ctx)

	// The signal for this process's death also comes when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if err != nil {
		// The command's arguments may be private, so the others hear only how it ended.
		reason := "its command could not start"
		if cmd.ProcessState != nil {
			reason = "its command ended with " + cmd.ProcessState.String()
		}
		if cause := b.Fail(reason, true); cause != nil {
			err = fmt.Errorf("%w (%s: %v)", cause, command[0], err.Error())
		} else {
			err = fmt.Errorf("%s failed: %w", command[0], err)
		}
	} else if b.unused() {
		err = fmt.Errorf("%s ended without using the bridge, so whatever it trained saw only this party's rows; "+
			"initialise XGBoost's communicator as `fedcomm bridge xgboost --help` shows", command[0])
		b.abort(errors.New("its command ended without using the bridge"))
	}
	return cmp.Or(err, b.Close())
}

// awaitWorker limits the wait for the worker's first call. A script that names another server waits for that one in silence.
func (b *Bridge) awaitWorker(ctx context.Context) {
	const remedy = "if the script names its own server, give that address as --listen, and its TLS files as --server-key, --server-cert and --client-cert"
	options, began := b.comm.Options(), time.Now()
	for b.comm.Size() > 1 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(liveness.WarnEvery(options.Timeout)):
		}
		if b.arrived.Load() {
			return
		}
		if time.Since(began) >= options.Timeout {
			b.abort(blame(b.comm, communicator.ErrTimeout, b.comm.Rank(), "the XGBoost of %s did not call its bridge within %v; %s; if it is only slow to start, raise COMMUNICATOR_TIMEOUT", options.Timeout, remedy))
			return
		}
		options.Logger.Warn("XGBoost has not called the bridge yet; "+remedy, "waited", time.Since(began).Round(time.Second), "limit", options.Timeout)
	}
}

func (b *Bridge) unused() bool {
	b.turn.Lock()
	defer b.turn.Unlock()
	return b.starts == 0 && b.err() == nil && b.comm.Size() > 1
}

// variables holds both routes' arguments, in upper case.
func (b *Bridge) variables() (variables []string) {
	for _, route := range []Route{federatedRoute, rabitRoute} {
		for key, value := range b.Arguments(route) {
			if key != "dmlc_communicator" {
				variables = append(variables, fmt.Sprintf("%s=%v", strings.ToUpper(key), value))
			}
		}
	}
	// gRPC would send even a call to this machine through the proxy, unmasked.
	host, _, _ := net.SplitHostPort(b.serverAddress())
	direct := []string{host, loopback, "localhost", cmp.Or(os.Getenv("no_grpc_proxy"), os.Getenv("no_proxy"))}
	return append(variables, "no_grpc_proxy="+strings.TrimSuffix(strings.Join(direct, ","), ","))
}
