// Package bridge holds what the bridges to stock trainers share. Each trainer has a package below this one.
package bridge

import "github.com/fedcomm/fedcomm/communicator"

// Histograms says who sees the histograms of a trainer that hands them to c as sums.
func Histograms(c *communicator.Comm) string {
	switch {
	case c.Info().MasksSums:
		return "histograms are securely aggregated"
	case c.Info().Isolated:
		return "secure aggregation is off, so the hub sees every party's histograms"
	}
	return "histograms are not masked"
}
