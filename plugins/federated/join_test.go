package federated_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// edited returns f with a changed copy of its roster.
func edited(t *testing.T, f localhub.Files, edit func(*roster.Roster)) localhub.Files {
	r, err := roster.Load(f.Roster)
	must(t, err)
	edit(r)
	f.Roster = filepath.Join(t.TempDir(), "roster.json")
	must(t, r.Save(f.Roster))
	return f
}

func TestEachWayOfBeingMisconfiguredHasItsOwnMessage(t *testing.T) {
	t.Parallel()
	good, dir := start(t, 2), t.TempDir()
	stranger, err := roster.Generate(dir, "stranger")
	must(t, err)
	strangerKey, strangerPublic := roster.KeyFiles(dir, "stranger")
	stopped := newServer(t, 1, hub.Limits{})
	stopped.stop()

	for name, c := range map[string]struct {
		files    localhub.Files
		settings []string
		words    []string
	}{
		"a key outside the roster":       {good, []string{"key", strangerKey}, []string{"stranger.key is not in the roster"}},
		"a key outside the hub's roster": {edited(t, good, func(r *roster.Roster) { r.Parties[0] = stranger }), []string{"key", strangerKey}, []string{"does not know this party's key"}},
		"a wrong hub key":                {edited(t, good, func(r *roster.Roster) { r.Hub = stranger }), nil, []string{"has the wrong key", stranger.Fingerprint()}},
		"a different roster":             {edited(t, good, func(r *roster.Roster) { slices.Reverse(r.Parties) }), nil, []string{"different roster", "fingerprint"}},
		"a closed port":                  {stopped.Files, []string{"join_timeout", "1s"}, []string{"timed out after 1s", "cannot reach the hub at " + stopped.Address, "refused", "check that the hub is running"}},
		"the hub's key":                  {good, []string{"key", good.HubKey}, []string{"is the hub's key"}},
		"a missing key":                  {good, []string{"key", filepath.Join(dir, "absent.key")}, []string{"absent.key", "set COMMUNICATOR_KEY"}},
		"a public key":                   {good, []string{"key", strangerPublic}, []string{"is a public key"}},
		"another rank":                   {good, []string{"rank", "1"}, []string{"the roster gives party-0 rank 0"}},
		"another world size":             {good, []string{"world_size", "3"}, []string{"the roster lists 2 parties"}},
		"an address without a port":      {good, []string{"address", "localhost"}, []string{"HOST:PORT"}},
		"a long job name":                {good, []string{"job", strings.Repeat("x", 201)}, []string{"COMMUNICATOR_JOB", "200"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := connect(bounded(t), c.files, 0, nil, c.settings...)
			want(t, err, nil, c.words...)
		})
	}
}

func TestOneRosterServesANameAndBothKindsOfAddress(t *testing.T) {
	t.Parallel()
	six, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		testenv.Missing(t, "IPv6 on loopback")
	}
	s := newServer(t, 1, hub.Limits{})
	_, port, _ := net.SplitHostPort(s.Address)
	sumAll(t, join(t, s.Files, "job", "by address"), 3)
	sumAll(t, join(t, s.Files, "job", "by name", "address", "localhost:"+port), 3)
	other := &server{t: t, options: s.options}
	other.serve(six)
	t.Cleanup(other.stop)
	sumAll(t, join(t, s.Files, "address", six.Addr().String()), 3)
}

func TestAWaitingPartySaysForWhomAndARankCannotBeClaimedTwice(t *testing.T) {
	t.Parallel()
	f, log, ctx := start(t, 3), new(logbook), bounded(t)
	comms := make([]*communicator.Comm, 3)
	t.Cleanup(func() { _ = closeAll(comms) })
	first := background(func() (err error) {
		comms[0], err = connect(ctx, f, 0, log.logger())
		return err
	})
	eventually(t, "party-0 names the others", func() bool {
		return strings.Contains(log.String(), "waiting for party-1 (rank 1), party-2 (rank 2) to join")
	})
	_, err := connect(ctx, f, 0, nil)
	want(t, err, communicator.ErrInvalid, "party-0 (rank 0) has already joined", "COMMUNICATOR_JOB")

	must(t, errors.Join(commtest.Each(2, func(i int) (err error) {
		comms[i+1], err = connect(ctx, f, i+1, nil)
		return err
	}), first()))
	_, err = connect(ctx, f, 2, nil)
	want(t, err, communicator.ErrInvalid, "party-2 (rank 2) has already joined")
	sumAll(t, comms, 3)

	info := comms[0].Info()
	hostname, _ := os.Hostname()
	if fingerprint := info.Facts["roster_fingerprint"]; len(fingerprint) != 39 || !strings.Contains(log.String(), fingerprint) || info.Host == hostname || info.Host == comms[1].Info().Host {
		t.Errorf("info is %+v, and the log:\n%s", info, log)
	}
}

func TestPartiesWaitForAHubThatIsAwayLongerThanItsGracePeriod(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	s, log, ctx := newServer(t, 2, hub.Limits{Grace: 200 * time.Millisecond}), new(logbook), bounded(t)
	comms := make([]*communicator.Comm, 2)
	t.Cleanup(func() { _ = closeAll(comms) })
	joining := func(rank int) func() error {
		return background(func() (err error) {
			comms[rank], err = connect(ctx, s.Files, rank, log.logger())
			return err
		})
	}
	// One party has reached the hub before it goes, and the other starts while it is away.
	first := joining(0)
	eventually(t, "it has joined", func() bool { return len(s.hub.Status().Jobs) == 1 })
	s.stop()
	second := joining(1)
	time.Sleep(6 * time.Second)
	s.restart()
	must(t, errors.Join(first(), second()))
	if text := log.String(); !strings.Contains(text, "waiting for the hub") || !strings.Contains(text, "connection refused") {
		t.Errorf("the log is:\n%s", text)
	}
}

func TestTheJoinTimeoutNamesWhoDidNotCome(t *testing.T) {
	t.Parallel()
	_, err := connect(bounded(t), start(t, 2), 0, nil, "join_timeout", "4s")
	want(t, err, communicator.ErrTimeout, "waiting for party-1 (rank 1) to join", "COMMUNICATOR_JOIN_TIMEOUT")
}

func TestAPartyThatGaveUpWaitingCanJoinAgain(t *testing.T) {
	t.Parallel()
	f := startWith(t, 2, hub.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	wait := background(func() error {
		_, err := connect(ctx, f.Files, 0, nil)
		return err
	})
	eventually(t, "it has joined", func() bool { return len(f.Hub.Status().Jobs) == 1 })
	cancel()
	want(t, wait(), context.Canceled)
	eventually(t, "the hub has dropped the job", func() bool { return len(f.Hub.Status().Jobs) == 0 })
	sumAll(t, join(t, f.Files), 3)
}

func TestOneHubServesJobAfterJobWhilePartiesRunAhead(t *testing.T) {
	t.Parallel()
	f, ctx := startWith(t, 3, hub.Options{}), bounded(t)
	must(t, commtest.Each(3, func(rank int) error {
		for job := range 8 {
			c, err := connect(ctx, f.Files, rank, nil)
			if err != nil {
				return err
			}
			if err := errors.Join(sum(ctx, c, 1000, job), c.Close()); err != nil {
				return err
			}
		}
		return nil
	}))
	if s := f.Hub.Status(); s.JobsFinished != 8 || s.JobsFailed != 0 || len(s.Jobs) != 0 || s.BytesHeld != 0 {
		t.Errorf("the hub ended as %+v", s)
	}
}

func TestOnePartyCannotSwitchMasksOffForAnother(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, 3), bounded(t)
	_ = commtest.Each(3, func(rank int) error {
		_, err := connect(ctx, f, rank, nil, "secure_aggregation", []string{"on", "off", "on"}[rank])
		want(t, err, communicator.ErrMismatch, "off at party-1 (rank 1)", "COMMUNICATOR_SECURE_AGGREGATION")
		return nil
	})
}

func TestTheStartSaysWhatIsNotHidden(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		parties        int
		mode           string
		hubSees, other int
	}{{2, "on", 0, 1}, {3, "on", 0, 0}, {3, "off", 1, 0}} {
		f, ctx, logs := start(t, c.parties), bounded(t), make([]logbook, c.parties)
		must(t, commtest.Each(c.parties, func(rank int) error {
			comm, err := connect(ctx, f, rank, logs[rank].logger(), "secure_aggregation", c.mode)
			if err != nil {
				return err
			}
			return errors.Join(sum(ctx, comm, 1, 0), comm.Close())
		}))
		if log := logs[0].String(); strings.Count(log, "the hub sees") != c.hubSees || strings.Count(log, "with two parties") != c.other {
			t.Errorf("%+v logged:\n%s", c, log)
		}
	}
}

func TestPayloadsPastGRPCsLimitPassThroughPluginAndHubBothWays(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	comms := join(t, start(t, 2), "in_process", "off")
	// Under the race detector this is far more work than bounded allows for on a busy machine.
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	period := make([]byte, 1<<20+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(period)
	for _, n := range []int{0, 4<<20 + 1, 256 << 20} {
		// A broadcast carries it there, and a message back.
		must(t, each(comms, func(c *communicator.Comm) error {
			buf := make([]byte, n)
			if c.Rank() == 1 {
				if err := communicator.Broadcast(ctx, c, buf, 0); err != nil {
					return err
				}
				return communicator.Send(ctx, c, buf, 0, 0)
			}
			for part := range slices.Chunk(buf, len(period)) {
				copy(part, period)
			}
			if err := communicator.Broadcast(ctx, c, buf, 0); err != nil {
				return err
			}
			clear(buf)
			got, err := communicator.Receive(ctx, c, buf, 1, 0)
			same := got == n
			for part := range slices.Chunk(buf, len(period)) {
				same = same && bytes.HasPrefix(period, part)
			}
			if err == nil && !same {
				return errWrong
			}
			return err
		}))
	}
}
