package federated_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// among joins the parties at some places of the roster, each with its own spelling of the list.
func among(t *testing.T, f localhub.Files, lists map[int]string, more ...string) []*communicator.Comm {
	t.Helper()
	var places []int
	for place := range f.Keys {
		if _, listed := lists[place]; listed {
			places = append(places, place)
		}
	}
	ctx, comms := bounded(t), make([]*communicator.Comm, len(places))
	t.Cleanup(func() { _ = closeAll(comms) })
	must(t, commtest.Each(len(places), func(rank int) (err error) {
		comms[rank], err = connect(ctx, f, places[rank], nil, append([]string{"parties", lists[places[rank]]}, more...)...)
		return err
	}))
	return comms
}

func TestAJobRunsAmongSomePartiesAndOutlivesTheHub(t *testing.T) {
	t.Parallel()
	s := newServer(t, 5, hub.Limits{})
	comms := among(t, s.Files, map[int]string{1: "party-1,party-3,party-4", 3: "party-4, Party-1 ,party-3,", 4: "party-3 party-4 party-1"})
	for rank, c := range comms {
		if c.Rank() != rank || !slices.Equal(c.Info().Names, []string{"party-1", "party-3", "party-4"}) {
			t.Errorf("rank %d has %+v", rank, c.Info())
		}
	}
	sumAll(t, comms, 100)
	// The rest of the roster can run a job of its own meanwhile, under the same name.
	others := among(t, s.Files, map[int]string{0: "party-0,party-2", 2: "party-0,party-2"})
	s.restart()
	sumAll(t, comms, 100)
	sumAll(t, others, 100)
}

func TestListingEveryPartyIsTheSameAsListingNone(t *testing.T) {
	t.Parallel()
	sumAll(t, among(t, start(t, 2), map[int]string{0: "party-1,party-0", 1: ""}), 10)
}

func TestPartiesWhoseListsDifferAreBothTold(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, 3), bounded(t)
	_ = commtest.Each(2, func(place int) error {
		_, err := connect(ctx, f, place, nil, "parties", []string{"party-0,party-1", ""}[place])
		want(t, err, communicator.ErrMismatch, "among party-0 and party-1", "among party-0, party-1 and party-2", "COMMUNICATOR_PARTIES")
		return nil
	})
}

func TestAPartyThatWasLeftOutCannotStopTheJob(t *testing.T) {
	t.Parallel()
	f, ctx := startWith(t, 3, hub.Options{}), bounded(t)
	outsider := background(func() error {
		_, err := connect(ctx, f.Files, 2, nil, "join_timeout", "3s")
		return err
	})
	eventually(t, "it has joined", func() bool { return len(f.Hub.Status().Jobs) == 1 })
	sumAll(t, among(t, f.Files, map[int]string{0: "party-0,party-1", 1: "party-0,party-1"}), 10)
	want(t, outsider(), communicator.ErrTimeout, "COMMUNICATOR_PARTIES")
}

func TestADeathAmongSomePartiesIsReportedByItsRankInTheJob(t *testing.T) {
	t.Parallel()
	comms := among(t, start(t, 3), map[int]string{1: "party-1,party-2", 2: "party-1,party-2"}, "in_process", "off")
	must(t, syscall.Kill(comms[1].Info().Process, syscall.SIGKILL))
	want(t, sum(bounded(t), comms[0], 1, 0), communicator.ErrPeerLost, "party-2 (rank 1) was lost: its plugin process died")
}

func TestAListThatCannotBeRightIsRefusedBeforeDialling(t *testing.T) {
	t.Parallel()
	stopped := newServer(t, 3, hub.Limits{})
	stopped.stop()
	for list, words := range map[string]string{
		"party-0,party-7":         `"party-7", which is not a party in the roster; choose from party-0, party-1 and party-2`,
		"party-0;party-1":         "not a party",
		"party-0,party-1,PARTY-1": "party-1 twice",
		"party-1,party-2":         "leaves out party-0",
		",":                       "leaves out party-0",
	} {
		_, err := connect(bounded(t), stopped.Files, 0, nil, "parties", list)
		if !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gave %v", list, err)
		}
	}
}
