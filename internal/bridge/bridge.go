// Package bridge holds what the bridges to stock trainers share. Each trainer has a package below this one.
package bridge

import "github.com/fedcomm/fedcomm/communicator"

// Masked reports whether c hides each rank's input to a sum.
func Masked(c *communicator.Comm) bool { return c.Info().Facts["secure_aggregation"] == "on" }

// HasHub reports whether c is a federation's, with masks or without.
func HasHub(c *communicator.Comm) bool { return c.Info().Facts["secure_aggregation"] != "" }

// Histograms says who sees the histograms of a trainer that hands them to c as sums.
func Histograms(c *communicator.Comm) string {
	switch {
	case Masked(c):
		return "histograms are securely aggregated"
	case HasHub(c):
		return "secure aggregation is off, so the hub sees every party's histograms"
	}
	return "histograms are not masked"
}
