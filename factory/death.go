package factory

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/roster"
	"github.com/fedcomm/fedcomm/internal/wire"
	"github.com/fedcomm/fedcomm/plugins"
)

// reportDeath tells the hub that this party's federated plugin has died. The hub
// cannot tell that from a cut link, and would wait out its grace period.
func reportDeath(config plugins.Config, info communicator.Info) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	id, address, err := roster.FromSettings(config.Settings, config.Rank, config.Size)
	if err == nil {
		join := wire.Join{Purpose: wire.ToReport, Roster: id.Roster.Fingerprint(), Job: config.Settings["COMMUNICATOR_JOB"]}
		join.Incarnation, _ = hex.DecodeString(info.Host) // the hub ignores one that it does not know
		var greeting *wire.Greeting
		if greeting, err = wire.Greet(ctx, address, id, join); err == nil {
			greeting.Close()
		}
	}
	if err != nil {
		config.Logger.Warn("could not tell the hub that the plugin has died; the other parties will wait out its grace period", "error", err)
	}
}
