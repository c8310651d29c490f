package private

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// A Validation is how well the model does on all parties' validation rows.
type Validation struct {
	Rows   int64   `json:"rows"`   // with noise
	Metric string  `json:"metric"` // auc, accuracy or rmse
	Value  float64 `json:"value"`
	Noise  float64 `json:"noise"` // two deviations of what the noise adds to the value
}

func (v *Validation) String() string {
	name := map[string]string{"auc": "AUC", "accuracy": "accuracy", "rmse": "RMSE"}[v.Metric]
	return fmt.Sprintf("about %d rows: %s %.4g, give or take %.2g for the noise", v.Rows, name, v.Value, v.Noise)
}

const (
	scoreCells = 16 // of log-odds, half a unit wide
	// errorCap is the most that a row's error counts for in the RMSE, in spreads of the label.
	errorCap = 2
	// A figure with more noise than this is not shown. For the RMSE it is a share of the value.
	mostNoise, mostRelativeNoise = 0.02, 0.1
)

var validationQuery = query{what: aggregate.Metrics, sensitivity: 1, parts: validationParts}

// agreeOnValidation returns the training as all parties will run it. A party says only whether it was given
// a validation set, which may be empty.
func (t Training) agreeOnValidation(ctx context.Context, agg *aggregate.Aggregator) (*Training, error) {
	given, err := aggregate.Announce(ctx, agg, t.validates)
	t.validates = t.validates || slices.Contains(given, true)
	return &t, err
}

// validate adds this party's noise even if it has no validation rows, since the others count on it.
func (f *fitting) validate(ctx context.Context, m *model.Model) (*Validation, error) {
	if !f.validates {
		return nil, nil
	}
	cells := make([]int64, 2)
	if m.Objective == model.Binary {
		cells = make([]int64, 2*scoreCells)
	}
	f.eachValidRow(m, func(margins [][]float32, i int, label float32) { f.tally(cells, margins, i, label) })
	released, err := f.release(ctx, validationQuery, cells)
	if err != nil {
		return nil, err
	}
	rows, deviation := total(released), f.deviation(validationQuery)
	v, limit := Validation{}, mostNoise
	switch m.Objective {
	case model.Binary:
		v = noisyAUC(released, deviation)
	case model.Multiclass:
		v = noisyShare("accuracy", released, deviation)
	default:
		v = noisyShare("rmse", released, deviation)
		rmse := errorCap * f.spread * math.Sqrt(v.Value)
		v.Value, v.Noise, limit = rmse, rmse*v.Noise/(2*v.Value), mostRelativeNoise*rmse
	}
	const standsOut = 5
	if rows < standsOut*deviation*math.Sqrt(float64(len(released))) || !(v.Noise <= limit) {
		return nil, nil
	}
	v.Rows = int64(rows)
	return &v, nil
}

func (f *fitting) eachValidRow(m *model.Model, visit func(margins [][]float32, i int, label float32)) {
	if f.valid.Frame == nil {
		return
	}
	columns, margins := make([][]float32, len(m.Features)), make([][]float32, m.Outputs())
	recoders := make([]func(dst, cells []float32) []float32, len(columns))
	for i, feature := range m.Features {
		recoders[i] = f.valid.Column(feature.Name).Recode(feature.Categories)
	}
	for first := 0; first < f.valid.Rows; first += frame.ChunkRows {
		labels := f.valid.labels[first:min(first+frame.ChunkRows, f.valid.Rows)]
		for i, feature := range m.Features {
			columns[i] = recoders[i](make([]float32, len(labels)), f.valid.Column(feature.Name).Chunks[first/frame.ChunkRows])
		}
		for k := range margins {
			margins[k] = make([]float32, len(labels))
		}
		m.Margins(margins, columns)
		for i, label := range labels {
			visit(margins, i, label)
		}
	}
}

// tally adds one unit in all to the cells: by score and class, or else shared between two cells.
func (f *fitting) tally(cells []int64, margins [][]float32, i int, label float32) {
	margin := float64(margins[0][i])
	switch f.model.Objective {
	case model.Binary:
		cells[2*wholeUpTo(2*margin+scoreCells/2, scoreCells-1)+int64(label)] += unit
	case model.Multiclass:
		best, _ := model.Softmax(make([]float64, len(margins)), margins, i)
		if best == int(label) {
			cells[1] += unit
		} else {
			cells[0] += unit
		}
	default:
		size := (margin - float64(label)) / (errorCap * f.spread)
		part := wholeUpTo(size*size*unit+0.5, unit)
		cells[0] += unit - part
		cells[1] += part
	}
}

// wholeUpTo rounds down to a number from 0 to most. NaN gives 0.
func wholeUpTo(v float64, most int64) int64 {
	if v > 0 {
		return int64(min(v, float64(most)))
	}
	return 0
}

// noisyShare is the second cell's share of both.
func noisyShare(metric string, cells []float64, deviation float64) Validation {
	rows := total(cells)
	share := min(max(cells[1]/rows, 0), 1)
	return Validation{Metric: metric, Value: share, Noise: 2 * deviation * math.Hypot(share, 1-share) / rows}
}

// noisyAUC takes counts by score and class. Those under 0 stay so, since raising them would bias it.
func noisyAUC(cells []float64, deviation float64) Validation {
	var classes [2]float64
	// outranked is, for each count, the rows of the other class that score lower, with ties as halves.
	outranked := make([]float64, len(cells))
	for i := 0; i < len(cells); i += 2 {
		outranked[i], outranked[i+1] = classes[1]+cells[i+1]/2, classes[0]+cells[i]/2
		classes[0] += cells[i]
		classes[1] += cells[i+1]
	}
	pairs := max(classes[0], 0) * max(classes[1], 0)
	var auc, slopes float64
	for i := 1; i < len(cells); i += 2 {
		auc += cells[i] * outranked[i] / pairs
	}
	for i := 0; i < len(cells); i += 2 {
		negative, positive := (1-auc)/classes[0]-outranked[i]/pairs, outranked[i+1]/pairs-auc/classes[1]
		slopes += negative*negative + positive*positive
	}
	return Validation{Metric: "auc", Value: min(max(auc, 0), 1), Noise: 2 * deviation * math.Sqrt(slopes)}
}
