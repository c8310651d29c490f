package xgboost

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge"
)

// Route is a way by which a worker reaches its bridge.
type Route string

// The routes, best first.
const (
	federatedRoute Route = "federated"
	rabitRoute     Route = "rabit"
)

const (
	// protocol is the version of what bridges say to each other.
	protocol = 1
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

func (b *Bridge) agree(ctx context.Context) error {
	mine, err := json.Marshal(hello{protocol, b.options})
	if err != nil {
		return err
	}
	if len(mine) > helloSize {
		err := b.blame(communicator.ErrInvalid, b.comm.Rank(), "%s takes %d bytes to describe its XGBoost, and the limit is %d; give just its version number and routes", len(mine), helloSize)
		b.comm.Abort(err)
		return err
	}
	all := bytes.Repeat([]byte{' '}, helloSize*b.comm.Size())
	copy(all[helloSize*b.comm.Rank():], mine)
	if err := communicator.Allgather(ctx, b.comm, all); err != nil {
		return err
	}
	return b.chooseRoutes(slices.Collect(slices.Chunk(all, helloSize)))
}

// chooseRoutes finds the routes that all workers can take, from each rank's hello. Every rank comes to the same verdict.
func (b *Bridge) chooseRoutes(texts [][]byte) error {
	b.routes = []Route{federatedRoute, rabitRoute}
	var first hello // that gives a version
	var firstRank int
	for rank, text := range texts {
		var h hello
		if err := json.Unmarshal(text, &h); err != nil || h.Protocol != protocol {
			return b.blame(communicator.ErrMismatch, rank, "%s speaks version %d of fedcomm's XGBoost bridge, and this rank version %d; install the same fedcomm everywhere", h.Protocol, protocol)
		}
		if h.Version != "" {
			if first.Version == "" {
				first, firstRank = h, rank
			}
			r, ok := releaseOf(h.Version)
			if !ok || r.before(2, 1) {
				return b.blame(communicator.ErrUnsupported, rank, "%s has XGBoost %.40q; install 2.1 or later", h.Version)
			}
			if theirs, _ := releaseOf(first.Version); r != theirs {
				return b.blame(communicator.ErrMismatch, rank, "%s has XGBoost %.40s, but %s has %.40s, and releases cannot train together; install the same one everywhere",
					h.Version, b.comm.Describe(firstRank), first.Version)
			}
			if !r.before(3, 3) { // their sketches go from worker to worker, which the federated client cannot do
				b.routes = slices.DeleteFunc(b.routes, func(r Route) bool { return r == federatedRoute })
			}
		}
		if len(h.Routes) > 0 {
			b.routes = slices.DeleteFunc(b.routes, func(r Route) bool { return !slices.Contains(h.Routes, r) })
		}
		if len(b.routes) == 0 {
			return b.blame(communicator.ErrUnsupported, rank, "%s has no route in common with the others, or its XGBoost lacks the route that it asks for; "+
				"the federated route needs the Linux xgboost wheel, 2.1 to 3.2, at every rank, so install that or leave the route unset")
		}
		if !h.AllowPeerVisible && b.refusal == nil && b.comm.Size() > 1 && bridge.Masked(b.comm) {
			b.refusal = b.blame(communicator.ErrUnsupported, rank, "%s has not consented to XGBoost's rabit route, which secure aggregation cannot mask: "+
				"the hub sees nothing, but ring neighbours see partial sums of each other's histograms. To accept that, every party passes "+
				"allow_peer_visible=True (or --allow-peer-visible). To have histograms masked, every party needs XGBoost's federated client, which is in the Linux wheel xgboost==3.2.0")
		}
	}
	if b.Route() == rabitRoute {
		return b.refusal
	}
	return nil
}

// blame builds an error whose format names a rank of the group first.
func (b *Bridge) blame(code communicator.Code, rank int, format string, args ...any) *communicator.Error {
	return communicator.Errorf(code, b.comm.Membership().Ranks[rank], format, append([]any{b.comm.Describe(rank)}, args...)...)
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
		return b.blame(communicator.ErrMismatch, rabit, "the XGBoost of %s came by the rabit route, but that of %s by the federated route; give all the same dmlc_communicator", b.comm.Describe(other))
	}
	if route == rabitRoute && b.refusal != nil {
		return b.refusal
	}
	if b.starts++; b.starts == 1 {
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
	if bridge.Masked(b.comm) {
		hub = "the hub sees nothing, but "
	} else if bridge.HasHub(b.comm) {
		hub = "secure aggregation is off, so the hub sees all traffic; "
	}
	return "XGBoost takes the rabit route: " + hub + "ring neighbours see partial sums; " + sketches + "; it opens two unauthenticated ports on every interface"
}
