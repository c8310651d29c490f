package sitecheck

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// Moments are what one party's values in a column add up to. They stay at that party.
// Least and Greatest start from 0. The Python package knows this layout.
type Moments struct{ Rows, Sum, Squares, Least, Greatest float64 }

// Standardised reports whether the values have a mean of 0 and a deviation of 1, more exactly than chance explains.
func (m Moments) Standardised() bool {
	const (
		fewestRows = 5
		// In standard errors of the mean. Normal values pass for standardised ones about once in 50,000 columns.
		standardErrors = 3e-3
		float32Noise   = 5e-7
	)
	if m.Rows < fewestRows {
		return false
	}
	tolerance := max(standardErrors/math.Sqrt(m.Rows), float32Noise)
	variance := m.Squares / m.Rows
	centred := math.Abs(m.Sum/m.Rows) < tolerance
	// scikit-learn divides by the rows, and pandas by one less.
	unit := min(math.Abs(variance-1), math.Abs(m.Squares/(m.Rows-1)-1)) < 2*tolerance
	// Only a column of two values, such as a balanced -1 and 1, reaches this bound on its variance.
	twoValues := -m.Least*m.Greatest < variance+1e-4
	return centred && unit && !twoValues
}

// Standardised is [Moments.Standardised] for a column of that many rows.
func Standardised(c *frame.Column, rows int) bool {
	if c.Kind != frame.Number {
		return false
	}
	var m Moments
	for _, chunk := range c.Chunks {
		for _, cell := range chunk {
			v := float64(cell)
			if v != v {
				continue
			}
			m.Rows++
			m.Sum += v
			m.Squares += v * v
			if v < m.Least {
				m.Least = v
			}
			if v > m.Greatest {
				m.Greatest = v
			}
		}
		if m.Squares > 2*float64(rows) { // most columns end here, after one chunk
			return false
		}
	}
	return m.Standardised()
}
