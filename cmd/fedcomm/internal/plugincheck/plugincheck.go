// Package plugincheck runs the conformance suite on a plugin executable. It is
// the host of every rank, each with a plugin process of its own.
package plugincheck

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// Check says which plugin to check, and how its jobs start.
type Check struct {
	Name string
	// Args are settings for every rank. Each job has an empty folder, which {dir} stands for.
	Args []string
	// Launcher, if set, places the ranks. It is a command that starts {size} copies of another.
	Launcher []string
	// StandIn is a command that calls [StandIn] with an argument added to it.
	StandIn []string
}

// Run prints each case's outcome, and returns an error if any failed.
func (c Check) Run(ctx context.Context, cases []commtest.Case, out io.Writer) error {
	failed := 0
	for _, each := range cases {
		began := time.Now()
		j := &job{Check: c}
		err := each.Run(ctx, j.connect)
		j.tearDown()
		switch took := time.Since(began).Round(100 * time.Millisecond); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			fmt.Fprintf(out, "ok    %s (%v)\n", each.Name, took)
		case !j.joined && each.Name == cases[0].Name:
			return err // a plugin that does not start would fail every case alike
		default:
			failed++
			fmt.Fprintf(out, "FAIL  %s (%v)\n      %s\n", each.Name, took, strings.ReplaceAll(err.Error(), "\n", "\n      "))
		}
	}
	if failed > 0 {
		return fmt.Errorf("the %s plugin failed %d of %d cases; repeat one with --run", c.Name, failed, len(cases))
	}
	verdict := fmt.Sprintf("The %s plugin passed %d of %[2]d cases.", c.Name, len(cases))
	if left := len(commtest.Cases()) - len(cases); left > 0 {
		verdict += fmt.Sprintf(" --run left out %d more.", left)
	}
	_, err := fmt.Fprintln(out, verdict)
	return err
}

// job is the surroundings of one case.
type job struct {
	Check
	joined   bool
	cleanups []func()
}

func (j *job) tearDown() {
	for _, cleanup := range slices.Backward(j.cleanups) {
		cleanup()
	}
}

func (j *job) connect(ctx context.Context, size int, options communicator.Options) ([]commtest.Member, error) {
	dir, err := os.MkdirTemp("", "fedcomm")
	if err != nil {
		return nil, err
	}
	j.cleanups = append(j.cleanups, func() { _ = os.RemoveAll(dir) })
	environments, err := j.environments(ctx, size)
	if err != nil {
		return nil, err
	}
	args := slices.Clone(j.Args)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "{dir}", dir)
	}
	given := map[string]string{settings.Type: j.Name, settings.InProcess: "off", settings.Timeout: ""}
	if options.Timeout != 0 {
		given[settings.Timeout] = options.Timeout.String()
	}

	// One rank's failure to start ends the others' wait for it.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	members := make([]commtest.Member, size)
	err = commtest.Each(size, func(i int) (err error) {
		members[i].Comm, err = factory.New(ctx, factory.WithSettings(given), factory.WithArgs(args),
			factory.WithEnvironment(environments[i]), factory.WithLogger(options.Logger))
		if err != nil {
			cancel(err)
		}
		return err
	})
	if err != nil {
		return members, context.Cause(ctx)
	}
	slices.SortFunc(members, func(a, b commtest.Member) int { return a.Comm.Rank() - b.Comm.Rank() })
	for rank, m := range members {
		if m.Comm.Rank() != rank || m.Comm.Size() != size {
			return members, fmt.Errorf("a plugin reports rank %d of %d, where rank %d of %d was due; report the rank and size that it was given", m.Comm.Rank(), m.Comm.Size(), rank, size)
		}
	}
	j.joined = true
	return members, nil
}

// environments gives the ranks what `fedcomm run` would, or what the launcher does.
func (j *job) environments(ctx context.Context, size int) ([][]string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	mesh := []string{settings.Address + "=" + listener.Addr().String(), settings.Token + "=" + rand.Text()}
	environments := make([][]string, size)
	switch {
	case j.Name == "federated":
		federation, err := localhub.Start(size, hub.Options{})
		if err != nil {
			return nil, err
		}
		j.cleanups = append(j.cleanups, func() { _ = federation.Close() }) // the case has ended
		for rank := range environments {
			environments[rank] = os.Environ()
			for name, value := range federation.Settings(rank) {
				environments[rank] = append(environments[rank], name+"="+value)
			}
		}
	case len(j.Launcher) > 0:
		return j.launch(ctx, size, mesh)
	default:
		for rank := range environments {
			environments[rank] = slices.Concat(os.Environ(), mesh, []string{settings.Rank + "=" + strconv.Itoa(rank), settings.WorldSize + "=" + strconv.Itoa(size)})
		}
	}
	return environments, nil
}
