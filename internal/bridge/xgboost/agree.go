package xgboost

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
)

// Route is a way by which a worker reaches its bridge.
type Route string

// The routes, best first.
const (
	directRoute    Route = "direct"
	federatedRoute Route = "federated"
	rabitRoute     Route = "rabit"
)

const (
	// protocol is the version of what bridges say to each other.
	protocol = 2
	// A hello is JSON, padded with spaces to this length in every version.
	helloSize = 1 << 10
)

type hello struct {
	Protocol int
	Options
}

// release is a major and a minor version. Releases differ in the calls that they make.
type release [2]int

func releaseOf(version string) (r release, ok bool) {
	_, err := fmt.Sscanf(version, "%d.%d", &r[0], &r[1])
	return r, err == nil
}

func (r release) before(major, minor int) bool {
	return cmp.Or(cmp.Compare(r[0], major), cmp.Compare(r[1], minor)) < 0
}

// ChooseRoute returns the best route that all ranks can take and have consented to. Every rank comes to the same verdict.
func ChooseRoute(ctx context.Context, parent *communicator.Comm, options Options) (Route, error) {
	comm, err := openGroup(ctx, parent)
	if err != nil {
		return "", err
	}
	route, err := agree(ctx, comm, options)
	return route, cmp.Or(err, comm.Close())
}

// openGroup returns a group of all ranks, whose tags and whose end disturb nobody.
func openGroup(ctx context.Context, parent *communicator.Comm) (*communicator.Comm, error) {
	ranks := make([]int, parent.Size())
	for i := range ranks {
		ranks[i] = i
	}
	return parent.Group(ctx, "xgboost", ranks)
}

func agree(ctx context.Context, comm *communicator.Comm, options Options) (Route, error) {
	mine, err := json.Marshal(hello{protocol, options})
	if err != nil {
		return "", err
	}
	if len(mine) > helloSize {
		err := blame(comm, communicator.ErrInvalid, comm.Rank(), "%s takes %d bytes to describe its XGBoost, and the limit is %d; give just its version number and routes", len(mine), helloSize)
		comm.Abort(err)
		return "", err
	}
	all := bytes.Repeat([]byte{' '}, helloSize*comm.Size())
	copy(all[helloSize*comm.Rank():], mine)
	if err := communicator.Allgather(ctx, comm, all); err != nil {
		return "", err
	}
	return verdict(comm, slices.Collect(slices.Chunk(all, helloSize)))
}

// verdict finds the route from each rank's hello.
func verdict(comm *communicator.Comm, texts [][]byte) (Route, error) {
	hellos := make([]hello, len(texts))
	for rank, text := range texts {
		h := &hellos[rank]
		err := json.Unmarshal(text, h)
		if err != nil || h.Protocol != protocol {
			return "", blame(comm, communicator.ErrMismatch, rank, "%s speaks version %d of fedcomm's XGBoost bridge, and this rank version %d; install the same fedcomm everywhere", h.Protocol, protocol)
		}
		if h.FromPython != hellos[0].FromPython {
			return "", blame(comm, communicator.ErrMismatch, rank, "of %s and %s, one uses fedcomm.xgboost.CommunicatorContext and the other fedcomm bridge xgboost; use the same everywhere", comm.Describe(0))
		}
	}
	routes, err := routesOfRelease(comm, hellos)
	if err != nil {
		return "", err
	}
	for rank, h := range hellos {
		offered := h.Routes
		if len(offered) == 0 {
			offered = []Route{federatedRoute, rabitRoute}
		}
		routes = slices.DeleteFunc(routes, func(r Route) bool { return !slices.Contains(offered, r) })
		if len(routes) == 0 {
			return "", blame(comm, communicator.ErrUnsupported, rank, "%s has no route in common with the others, or its XGBoost lacks the route that it asks for; %s"+
				"the federated route needs the Linux xgboost wheel, 2.1 to 3.2, at every rank; give all the same route, or leave it unset", whyNotDirect(comm, hellos))
		}
	}
	if routes[0] == directRoute {
		return directRoute, nil
	}
	return routes[0], checkConsent(comm, hellos)
}

// routesOfRelease checks that all ranks have one release, and returns the routes that it can take, best first.
func routesOfRelease(comm *communicator.Comm, hellos []hello) ([]Route, error) {
	var common release
	firstRank := slices.IndexFunc(hellos, func(h hello) bool { return h.Version != "" })
	for rank, h := range hellos {
		if h.Version == "" {
			continue
		}
		r, ok := releaseOf(h.Version)
		if !ok || r.before(2, 1) {
			return nil, blame(comm, communicator.ErrUnsupported, rank, "%s has XGBoost %.40q; install 2.1 or later", h.Version)
		}
		if rank > firstRank && r != common {
			return nil, blame(comm, communicator.ErrMismatch, rank, "%s has XGBoost %.40s, but %s has %.40s, and releases cannot train together; install the same one everywhere",
				h.Version, comm.Describe(firstRank), hellos[firstRank].Version)
		}
		common = r
	}
	if common.before(3, 3) {
		return []Route{directRoute, federatedRoute, rabitRoute}, nil
	}
	// Their sketches go from worker to worker, which the federated client cannot do.
	return []Route{directRoute, rabitRoute}, nil
}

// checkConsent refuses the routes that show a party's data to its peers, in a federation in which some party has not allowed that.
func checkConsent(comm *communicator.Comm, hellos []hello) error {
	reason := whyNotDirect(comm, hellos)
	rank := slices.IndexFunc(hellos, func(h hello) bool { return !h.AllowPeerVisible })
	if rank >= 0 && comm.Size() > 1 && comm.Info().Isolated {
		return blame(comm, communicator.ErrUnsupported, rank, "%s has not consented to XGBoost's federated and rabit routes, on which sketches show "+
			"real feature values to the other parties, and on the rabit route ring neighbours also see partial sums; %s"+
			"to send only sums, use the direct route of fedcomm.xgboost.CommunicatorContext(), with an XGBoost wheel from PyPI on Linux x86-64; "+
			"to accept what the others show, every party passes allow_peer_visible=True (or --allow-peer-visible)", reason)
	}
	if reason != "" {
		comm.Options().Logger.Warn(reason + "XGBoost takes another")
	}
	return nil
}

// whyNotDirect returns a clause about the first rank whose calibration failed, or "".
func whyNotDirect(comm *communicator.Comm, hellos []hello) string {
	for rank, h := range hellos {
		if h.CalibrationFailure != "" {
			return fmt.Sprintf("the direct route failed its calibration at %s (%q); ", comm.Describe(rank), h.CalibrationFailure)
		}
	}
	return ""
}

// blame builds an error whose format names a rank of the group first.
func blame(comm *communicator.Comm, code communicator.Code, rank int, format string, args ...any) *communicator.Error {
	return communicator.Errorf(code, comm.Membership().Ranks[rank], format, append([]any{comm.Describe(rank)}, args...)...)
}
