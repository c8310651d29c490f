package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/plugins"
)

// namedParties is the most names that the roster's line lists.
const namedParties = 8

func (e *exam) checkFederation(ctx context.Context, config plugins.Config) {
	rosterFile, keyFile := config.Settings[settings.Roster], config.Settings["COMMUNICATOR_KEY"]
	if err := roster.CheckSet(rosterFile, keyFile); err != nil {
		e.fail("settings", err)
		return
	}
	r, err := roster.Load(rosterFile)
	if err != nil {
		e.fail("roster", roster.WithPathAdvice(err, settings.Roster))
		return
	}
	names := r.Names()
	if len(names) > namedParties {
		names = append(names[:namedParties], "...")
	}
	e.pass("roster", "fingerprint %s, which every party must see too", r.Fingerprint())
	e.print("", "", "parties: "+strings.Join(names, ", "))

	id, err := roster.LoadIdentity(rosterFile, keyFile)
	if err != nil {
		e.fail("key", err)
		return
	}
	e.pass("key", "this party is %s, rank %d of %d in the roster", r.Parties[id.Rank].Name, id.Rank, len(r.Parties))
	id, address, err := roster.FromSettings(config.Settings, config.Rank, config.Size)
	if err != nil {
		e.fail("settings", err)
		return
	}
	if id.Selection != nil {
		e.pass("parties", "this job is among %s, and this party is its rank %d", roster.ListNames(id.Names()), id.Rank)
	}

	switch masking := e.values["COMMUNICATOR_SECURE_AGGREGATION"]; {
	case masking.Text == "off":
		e.warn("privacy", "secure aggregation is off, so the hub will see this party's values; remove the %s at every party", masking.Source)
	case len(id.Parties()) == 2:
		e.warn("privacy", "with two parties, each can work out the other's values from a sum, though the hub cannot; add a third party if that matters")
	default:
		e.pass("privacy", "secure aggregation is on")
	}
	e.checkHub(ctx, address, id)
}

func (e *exam) checkHub(ctx context.Context, address string, id roster.Identity) {
	proxy, err := hubwire.Proxy(address)
	if err != nil {
		e.fail("proxy", err)
		return
	}
	route := "directly"
	if proxy != nil {
		route = "through the proxy " + proxy.Host
	}
	roundTrip, err := hubwire.Probe(ctx, address, id)
	if errors.Is(err, hubwire.ErrUnreachable) && ctx.Err() == nil {
		err = cmp.Or(diagnose(ctx, address, proxy), remedy(err, "try again, and ask the hub's operator what its log says"))
	}
	if wrong, ok := errors.AsType[*hubwire.WrongKeyError](err); ok && wrong.Intercepted() {
		err = terminated(address, wrong.Certificate, proxy)
	}
	if err != nil {
		e.fail("hub", err)
		return
	}
	e.pass("hub", "%s, reached %s, has the pinned key and knows this party and roster", address, route)
	e.print("", "", fmt.Sprintf("round trip: %.1f ms", 1000*roundTrip.Seconds()))
}
