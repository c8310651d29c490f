package federated

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/plugins"
)

// ReportDeath tells the hub that the plugin process which served a party has died.
// The hub cannot tell that from a cut link, and would wait out its grace period.
// Package factory calls it. It does nothing for settings that name no roster.
func ReportDeath(config plugins.Config, info communicator.Info) {
	if config.Settings["COMMUNICATOR_ROSTER"] == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := report(ctx, config, info); err != nil {
		config.Logger.Warn("could not tell the hub that the plugin has died; the other parties will wait out its grace period", "error", err)
	}
}

func report(ctx context.Context, config plugins.Config, info communicator.Info) error {
	id, address, err := roster.FromSettings(config.Settings, config.Rank, config.Size)
	if err != nil {
		return err
	}
	join := hubwire.Join{Purpose: hubwire.ToReport, Roster: id.Roster.Fingerprint(), Job: config.Settings["COMMUNICATOR_JOB"]}
	join.Incarnation, _ = hex.DecodeString(info.Host) // the hub ignores one that it does not know
	greeting, err := hubwire.Greet(ctx, address, id, join)
	if err == nil {
		greeting.Close()
	}
	return err
}
