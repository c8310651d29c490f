// Package zcdp is the privacy accountant. It converts between (ε, δ) and the ρ of zero-concentrated
// differential privacy, in which the costs of releases, and of whole runs, add up.
package zcdp

import (
	"errors"
	"fmt"
	"math"
)

// The range of the guarantees that a run may ask for.
const (
	MinEpsilon, MaxEpsilon = 0.01, 100
	MinDelta, MaxDelta     = 1e-15, 0.01
	DefaultDelta           = 1e-5
)

// Check refuses a guarantee that is out of range.
func Check(epsilon, delta float64) (err error) {
	if !(epsilon >= MinEpsilon && epsilon <= MaxEpsilon) {
		err = fmt.Errorf("epsilon must be from %v to %v, not %v", MinEpsilon, MaxEpsilon, epsilon)
	}
	if !(delta >= MinDelta && delta <= MaxDelta) {
		err = errors.Join(err, fmt.Errorf("delta must be from %v to %v, not %v", MinDelta, MaxDelta, delta))
	}
	return err
}

// Epsilon returns the ε for which ρ-zCDP gives (ε, δ)-privacy, by Canonne, Kamath and Steinke's
// conversion: the least, over orders α > 1, of αρ + ln(1−1/α) − ln(αδ)/(α−1).
func Epsilon(rho, delta float64) float64 {
	if rho <= 0 {
		return 0
	}
	// The derivative, ρ + ln(αδ)/(α−1)², changes sign once. Every order gives a true bound.
	excess := largest(func(excess float64) bool { return rho*excess*excess+math.Log((1+excess)*delta) < 0 }, 1/delta)
	order := 1 + excess
	return max(order*rho+math.Log(excess/order)-math.Log(order*delta)/excess, 0)
}

// Rho returns the largest ρ that gives (ε, δ)-privacy, for values that [Check] accepts. It rounds
// down to seven digits, so that machines whose logarithms differ in the last bit agree.
func Rho(epsilon, delta float64) float64 {
	rho := largest(func(rho float64) bool { return Epsilon(rho, delta) <= epsilon }, MaxEpsilon)
	scale := 1.0
	for rho*scale < 1e6 {
		scale *= 10
	}
	return math.Floor(rho*scale) / scale
}

// largest bisects between 0 and limit for the last number that passes.
func largest(passes func(float64) bool, limit float64) float64 {
	low, high := 0.0, limit
	for range 128 {
		middle := (low + high) / 2
		if passes(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}
