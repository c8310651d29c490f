package lightgbm

import (
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge"
)

// Plan says what LightGBM is about to train, from which its gathers can be told apart.
type Plan struct {
	// These show this rank's own values to the others, so the caller must have their consent.
	// With OwnWay, every gather is made as it is.
	OwnWay, Voting, Quantized bool

	// Start is the starting score of all ranks' rows, where LightGBM would take the mean of the ranks' own.
	Start *float64
	// Quantiles is set where LightGBM would do the same for each leaf. See [Network.SetLeaves].
	Quantiles bool

	// Bins has the number of each feature's shared bins, or 0 for a feature that LightGBM does not use.
	Bins []uint32

	Rows            int  // in this rank's Dataset
	Empty           bool // those rows are padding, and must add to no sum
	MaxCatThreshold int  // LightGBM's parameter
	ReversedTuples  bool // as libstdc++ lays them out
}

// RecordConsent writes a run record if the plan shows more than sums.
func (p *Plan) RecordConsent(comm *communicator.Comm) error {
	if !p.OwnWay && !p.Voting && !p.Quantized {
		return nil
	}
	return bridge.RecordConsent(comm, "lightgbm", "allow-peer-visible", p.Exposure(comm))
}

// Exposure says who will see what.
func (p *Plan) Exposure(comm *communicator.Comm) string {
	shown := "only sums leave this rank"
	switch {
	case p.OwnWay:
		shown = "the other ranks see this one's bin edges, label counts and gradient totals"
	case p.Quantized:
		shown = "the other ranks see this one's label totals, gradient totals and largest gradients"
	case p.Voting:
		shown = "the other ranks see this one's best splits"
	}
	return "LightGBM: " + bridge.Histograms(comm) + "; " + shown
}
