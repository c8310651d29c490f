package training

import (
	"context"
	"fmt"
	"os"

	"github.com/fedcomm/fedcomm/internal/datafile"
)

type loader func(context.Context, Training) (*loaded, error)

// loadRowByRow refuses files in which one row could decide how others are read, since the noise hides a change of one row only.
func (t Training) loadRowByRow(ctx context.Context, load loader) (*loaded, error) {
	files, err := t.loadWithFixedMark(ctx, load)
	if err != nil {
		return nil, err
	}
	for _, table := range []*datafile.Table{files.train, files.valid} {
		if table != nil && table.Dropped != "" {
			return nil, fmt.Errorf("%s: with --epsilon, the other rows must not decide that a row is left out; delete %s", table.Source, table.Dropped)
		}
	}
	return files, nil
}

// loadWithFixedMark takes the decimal mark to be a point unless it was given. Otherwise one cell
// such as 1,5 would turn every 1.234 in its column into 1234.
func (t Training) loadWithFixedMark(ctx context.Context, load loader) (*loaded, error) {
	if t.Decimal != datafile.AnyDecimal {
		return load(ctx, t)
	}
	const remedy = "with --epsilon, the rows must not decide the decimal mark; give --decimal comma or --decimal point"
	for _, path := range []string{t.Data, t.Valid} {
		info, err := os.Stat(path)
		if err == nil && !info.Mode().IsRegular() && !info.IsDir() {
			return nil, fmt.Errorf("%s can be read only once, and %s", path, remedy)
		}
	}
	// This first reading refuses a file whose mark is in doubt, which the second would take for one with points.
	if _, err := load(ctx, t); err != nil {
		return nil, err
	}
	t.Decimal = datafile.DecimalPoint
	files, err := load(ctx, t)
	if err != nil {
		return nil, fmt.Errorf("%s. With a point: %w", remedy, err)
	}
	return files, nil
}
