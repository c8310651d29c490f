//go:build linux

package gpu

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
)

// impatient turns a deadlock into an error well before the test's own limit.
const impatient = "COMMUNICATOR_TIMEOUT=30s"

const freed = "communicator freed"

// groups returns n groups of all ranks, each of which has made a call.
func groups(ctx context.Context, r devicetest.Rank, n int) ([]devicetest.Rank, error) {
	var all []devicetest.Rank
	for i := range n {
		g, err := r.Group(ctx, fmt.Sprint("group ", i))
		if err != nil {
			return nil, err
		}
		if err := g.Check(ctx, devicetest.Sum(9)); err != nil {
			return nil, err
		}
		all = append(all, g)
	}
	return all, nil
}

// Each rank closes three groups in an order of its own, between calls on the world.
func TestGroupsCloseInAnyOrder(t *testing.T) {
	for seed, kind := range []string{"nccl", "tcp"} {
		tr := newTrace(t)
		subject(t, kind, "nccl", impatient, tr.variable()).Each(t, 3, func(ctx context.Context, r devicetest.Rank) error {
			all, err := groups(ctx, r, 3)
			if err != nil {
				return err
			}
			random := rand.New(rand.NewPCG(uint64(seed), uint64(r.Host.Rank())))
			for _, step := range random.Perm(2 * len(all)) {
				if step < len(all) {
					err = errors.Join(err, all[step].Host.Close())
				} else {
					err = errors.Join(err, r.Check(ctx, devicetest.Sum(9)))
				}
			}
			// Their memory comes back while the world is still open.
			if !realGPU {
				err = errors.Join(err, tr.await(ctx, freed, 9))
			}
			return errors.Join(err, r.Check(ctx, devicetest.Sum(9)), r.Host.Close())
		})
	}
}

func TestAGroupThatOneRankNeverClosesHoldsUpNothing(t *testing.T) {
	subject(t, "nccl", "nccl", impatient).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		all, err := groups(ctx, r, 1)
		if err == nil && r.Host.Rank() == 0 {
			err = all[0].Host.Close()
		}
		return errors.Join(err, r.Check(ctx, devicetest.Sum(9)), r.Host.Close())
	})
}

func TestClosingTheWorldFreesEveryCommunicator(t *testing.T) {
	for name, c := range map[string]struct {
		variables []string
		streams   int
	}{
		"slow aborts overlap":               {[]string{"STANDIN_FAULT=slow-abort", "COMMUNICATOR_NCCL_STREAMS=4"}, 4},
		"an old NCCL aborts in a set order": {[]string{"STANDIN_NCCL=22105"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			standIns(t)
			tr := newTrace(t)
			subject(t, "nccl", "nccl", append(c.variables, tr.variable())...).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
				_, err := groups(ctx, r, 4)
				return errors.Join(err, r.Host.Close())
			})
			tr.want(t, map[string]int{freed: 2 * 5 * c.streams})
		})
	}
}

// An abort waits for every kernel on the GPU, and so for those that are not yet aborted.
func TestStoppingACallKillsNoPlugin(t *testing.T) {
	for variable, streams := range map[string]int{"COMMUNICATOR_NCCL_STREAMS=3": 3, "STANDIN_NCCL=22105": 1} {
		t.Run(variable, func(t *testing.T) {
			standIns(t)
			tr := newTrace(t)
			subject(t, "nccl", "nccl", variable, "STANDIN_FAULT=hang-call", tr.variable()).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
				g, err := r.Group(ctx, "second")
				if err != nil {
					return err
				}
				if r.Host.Rank() == 0 {
					go func() {
						untilLaunched(ctx, tr, 2*streams)
						r.Host.Abort(errors.New("the disk is full"))
					}()
				}
				stopped := devicetest.Expect(g.Check(ctx, devicetest.Sum(1<<20)), communicator.ErrAborted, "the disk is full")
				return errors.Join(stopped, r.Host.Close())
			})
			tr.want(t, map[string]int{freed: 2 * 2 * streams})
		})
	}
}

func TestNonBlockingCommunicatorsWork(t *testing.T) {
	for _, streams := range []string{"1", "2"} {
		s := subject(t, "nccl", "nccl", impatient, "NCCL_COMM_BLOCKING=0", "COMMUNICATOR_NCCL_STREAMS="+streams)
		s.Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
			uneven := r.Call(communicator.KindAllgatherv, communicator.Int64, 0, 1<<19+1)
			all, err := groups(ctx, r, 1)
			if err != nil {
				return err
			}
			return errors.Join(all[0].Host.Close(), r.Check(ctx, devicetest.Sum(1<<19)), r.Check(ctx, uneven), r.Host.Close())
		})
	}
}

// The log has the time, which on a GPU must stay below the host's limit on a plugin's exit.
func TestAWorldWithGroupsAndStreamsClosesCleanly(t *testing.T) {
	subject(t, "nccl", "nccl", "COMMUNICATOR_NCCL_STREAMS=4").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		_, err := groups(ctx, r, 3)
		defer within(t, "Close", time.Now())
		return errors.Join(err, r.Host.Close())
	})
}

// Rank 0 is busy elsewhere, and so has not stopped its NCCL, which rank 1's abort waits for.
func TestAbortingWaitsForNoOtherRank(t *testing.T) {
	aborted := make(chan struct{})
	subject(t, "nccl", "nccl").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		if r.Host.Rank() == 0 {
			<-aborted
			return r.Host.Close()
		}
		r.Host.Abort(errors.New("the disk is full"))
		close(aborted)
		return r.Host.Close() // this reports a plugin that was killed
	})
}
