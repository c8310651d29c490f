package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/fedcomm/fedcomm/communicator"
)

const bins = 8

// table is one site's rows, with every feature cut into bins that all sites share.
type table struct {
	features int
	rows     [][]uint8
	labels   []float64
}

// heldOut reports whether a row is kept for validation.
func heldOut(row int) bool { return row%5 == 0 }

// readTable cuts each feature by its mean and deviation over all sites, which takes only sums.
func readTable(ctx context.Context, comm *communicator.Comm, path, positive string) (*table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	records, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(records) < 3 || len(records[0]) < 2 {
		return nil, fmt.Errorf("%s needs a header, two rows, a feature and a label", path)
	}
	t, values := &table{features: len(records[0]) - 1}, [][]float64{}
	sums := make([]float64, 2*t.features+2) // of each x and x², then the rows and the positive ones
	for line, record := range records[1:] {
		row, label := make([]float64, t.features), 0.0
		for f := range row {
			row[f], err = strconv.ParseFloat(record[f], 64)
			if err != nil {
				return nil, fmt.Errorf("%s, line %d: %w", path, line+2, err)
			}
			sums[2*f] += row[f]
			sums[2*f+1] += row[f] * row[f]
		}
		if record[t.features] == positive {
			label = 1
		}
		values, t.labels = append(values, row), append(t.labels, label)
		sums[2*t.features]++
		sums[2*t.features+1] += label
	}
	if err := communicator.Allreduce(ctx, comm, sums, communicator.Sum); err != nil {
		return nil, err
	}
	if sums[2*t.features+1] == 0 {
		return nil, fmt.Errorf("no site has a row labelled %q; set -positive", positive)
	}
	for _, row := range values {
		binned, n := make([]uint8, t.features), sums[2*t.features]
		for f, x := range row {
			mean := sums[2*f] / n
			if deviation := math.Sqrt(sums[2*f+1]/n - mean*mean); deviation > 0 {
				binned[f] = uint8(min(max(2.5*(x-mean)/deviation+bins/2, 0), bins-1))
			}
		}
		t.rows = append(t.rows, binned)
	}
	return t, nil
}
