// Package cohort describes all parties' rows from sums, as the first table of a paper does.
package cohort

// LeastRows is the smallest count that a table shows, apart from 0.
const LeastRows = 10

// A Table is safe to print: it holds no count from 1 to 9, and no figure of so few rows.
type Table struct {
	Summary
	By     string   `json:"by,omitempty"`
	Groups []Group  `json:"groups,omitempty"`
	Own    *Summary `json:"own,omitempty"` // nil if this party is the only one, or the others have few rows
	Notes  []string `json:"notes,omitempty"`
}

// A Group is the rows that share a value of [Table.By].
type Group struct {
	Name string `json:"name"`
	Summary
}

// A Summary describes some rows. Here and in a [Column], a figure that is hidden or does not apply is nil.
type Summary struct {
	Rows    *int64   `json:"rows"`
	Columns []Column `json:"columns"`
}

// Column describes one column of some rows.
type Column struct {
	Name       string      `json:"name"`
	Kind       Kind        `json:"kind"`
	Missing    *int64      `json:"missing"`
	Mean       *float64    `json:"mean"`
	Deviation  *float64    `json:"deviation"` // of a sample, with n - 1
	Quartiles  *[3]float64 `json:"quartiles"`
	Categories []Category  `json:"categories,omitempty"`
}

// Kind says how a column is described.
type Kind string

// Of a Withheld column, only the missing values are counted.
const (
	Numbers    Kind = "numbers"
	Categories Kind = "categories"
	Withheld   Kind = "withheld"
)

// Category counts one category's rows. The last of a column has no name, and counts those that are too rare for one.
type Category struct {
	Name string `json:"name"`
	Rows *int64 `json:"rows"`
}
