package channel

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

const (
	// A plugin is frozen after this many pings in a row go unanswered. Counting
	// pings, and not seconds, forgives a machine that was suspended as a whole.
	frozenPings = 15
	// answerLimit bounds requests that involve no other rank.
	answerLimit = 30 * time.Second
)

// pingEvery is a variable for tests.
var pingEvery = time.Second

// beginWait and endWait bracket every wait for the plugin. It is pinged only
// meanwhile, so that an idle one uses no CPU.
func (p *Plugin) beginWait() {
	p.waiters.Add(1)
	select {
	case p.waiting <- struct{}{}:
	default:
	}
}

func (p *Plugin) endWait() { p.waiters.Add(-1) }

func (p *Plugin) monitor(health grpc_health_v1.HealthClient, every time.Duration) {
	for missed := 0; missed < frozenPings; {
		if p.waiters.Load() == 0 {
			select {
			case <-p.waiting:
			case <-p.process.exited:
				return
			}
		}
		if missed == 0 {
			select {
			case <-time.After(every):
			case <-p.process.exited:
				return
			}
		}
		ctx, cancel := context.WithTimeout(context.Background(), every)
		_, err := health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
		cancel()
		missed++
		if status.Code(err) != codes.DeadlineExceeded && status.Code(err) != codes.Unavailable {
			missed = 0
		}
	}
	p.kill(fmt.Sprintf("was frozen for %v", frozenPings*every))
}

// command makes a control request, and kills a plugin that does not answer in time.
func command[Request any](p *Plugin, method func(context.Context, Request, ...grpc.CallOption) (*pb.Status, error), request Request, limit time.Duration) error {
	select {
	case <-p.process.exited:
		return p.death()
	default:
	}
	p.beginWait()
	defer p.endWait()
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	reply, err := method(ctx, request)
	if status.Code(err) == codes.DeadlineExceeded {
		p.kill(fmt.Sprintf("did not answer within %v", limit))
		return p.death()
	} else if err != nil {
		return p.lost(err)
	}
	return p.failure(reply.GetFailure())
}

// failure turns what the plugin reported into an error, or nil.
func (p *Plugin) failure(failure *pb.Failure) error {
	if failure == nil {
		return nil
	}
	cause := toCause(failure)
	if cause.Rank < 0 || cause.Rank >= communicator.MaxRanks {
		cause.Rank = communicator.NoRank
	}
	return cause
}

// interrupted explains the failure of a gRPC call that ctx may have ended.
func (p *Plugin) interrupted(ctx context.Context, err error) error {
	// gRPC can see a deadline pass a moment before the context does.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Second && status.Code(err) == codes.DeadlineExceeded {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.lost(err)
}

// lost explains a gRPC error. Most likely the process is on its way out, and
// how it ended says more.
func (p *Plugin) lost(err error) error {
	if status.Code(err) == codes.Unavailable {
		select {
		case <-p.process.exited:
		case <-time.After(time.Second):
		}
	}
	return p.broken("failed a request: " + status.Convert(err).Message())
}

// broken ends a plugin that breaks the protocol.
func (p *Plugin) broken(how string) error {
	p.kill(how)
	return p.death()
}

// kill ends the process, unless it has ended already, and records the first reason.
func (p *Plugin) kill(reason string) {
	select {
	case <-p.process.exited:
	default:
		p.killed.CompareAndSwap(nil, &reason)
		p.process.kill()
		// Until it has exited, it could still write to a shared buffer.
		select {
		case <-p.process.exited:
		case <-time.After(exitLimit):
		}
	}
}

// death is the error for every call once the process has ended or was killed.
func (p *Plugin) death() error {
	if p.stopped.Load() {
		return communicator.Closed()
	}
	if reason := p.killed.Load(); reason != nil {
		return p.died(*reason + ", and was killed")
	}
	return p.died(p.process.ending())
}

func (p *Plugin) died(how string) error {
	whose := ""
	if p.info.Rank != communicator.NoRank {
		whose = " of " + p.info.Describe(p.info.Rank)
	}
	return communicator.Errorf(communicator.ErrPluginDied, p.info.Rank,
		"the %s plugin%s (process %d) %s; check this machine's memory and the log above, then start the job again", p.name, whose, p.process.pid, how)
}
