package training

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Scoring applies a model to one file, with no other party.
type Scoring struct {
	Model, Data string
	Decimal     datafile.Decimal
	Threads     int
	Out, Log    io.Writer
}

// Predict writes CSV with one row for each of the file's: the kept columns, then the prediction.
func (s Scoring) Predict(ctx context.Context, keep []string) error {
	m, err := model.Load(s.Model)
	if err != nil {
		return err
	}
	t, margins, err := s.score(ctx, m, datafile.Spec{Columns: map[string]datafile.Kind{}, Keep: keep, BlankRows: true})
	if err != nil {
		return err
	}
	cells := append(slices.Clone(keep), outputColumns(m)...)
	for i := range cells {
		cells[i] = datafile.Inert(cells[i])
	}
	out := csv.NewWriter(s.Out)
	err = out.Write(cells)
	number := func(v float64) string { return strconv.FormatFloat(v, 'g', -1, 32) }
	probabilities := make([]float64, len(margins))
	for row := 0; row < t.Rows && err == nil; row++ {
		cells = cells[:0]
		for _, kept := range t.Kept {
			cells = append(cells, datafile.Inert(kept[row]))
		}
		switch margin := margins[0][row]; m.Objective {
		case model.Regression:
			cells = append(cells, number(float64(margin)))
		case model.Binary:
			class := m.Classes[0]
			if margin > 0 {
				class = m.Classes[1]
			}
			cells = append(cells, datafile.Inert(class), number(model.Sigmoid(margin)))
		case model.Multiclass:
			best, _ := model.Softmax(probabilities, margins, row)
			cells = append(cells, datafile.Inert(m.Classes[best]))
			for _, p := range probabilities {
				cells = append(cells, number(p))
			}
		}
		err = cmp.Or(out.Write(cells), context.Cause(ctx))
	}
	out.Flush()
	return cmp.Or(err, out.Error())
}

func outputColumns(m *model.Model) []string {
	names := []string{"prediction"}
	if m.Objective == model.Binary {
		return append(names, "probability")
	}
	for _, class := range m.Classes {
		names = append(names, "probability_"+class)
	}
	return names
}

// Evaluate writes the model's metrics on the file. The label defaults to the model's, and the weight may be "".
func (s Scoring) Evaluate(ctx context.Context, label, weight string, asJSON bool) error {
	m, err := model.Load(s.Model)
	if err != nil {
		return err
	}
	label = cmp.Or(label, m.Label)
	for _, f := range m.Features {
		if key := frame.Key(f.Name); key == frame.Key(label) || f.Categorical && key == frame.Key(weight) {
			return fmt.Errorf("%q is a feature of the model; choose another column for --label or --weight", f.Name)
		}
	}
	if frame.Key(weight) == frame.Key(label) {
		return errors.New("--weight and --label name the same column")
	}
	columns := map[string]datafile.Kind{label: labelKind(m.Objective)}
	if weight != "" {
		columns[weight] = frame.Number
	}
	t, margins, err := s.score(ctx, m, datafile.Spec{Columns: columns})
	if err != nil {
		return err
	}
	if t.Rows == 0 {
		return &frame.Error{Source: s.Data, Problem: "has no rows to evaluate"}
	}
	metrics, err := boost.Evaluate(m, t.Frame, params.Params{Label: label, Weight: weight, Spell: Flag}, margins)
	if err != nil {
		return err
	}
	if metrics.Has(metric.Accuracy) && !metrics.Has(metric.AUC) {
		say(s.Log, "there is no AUC, because all rows have the same class\n")
	}
	if asJSON {
		return json.NewEncoder(s.Out).Encode(metrics)
	}
	_, err = io.WriteString(s.Out, strconv.Itoa(t.Rows)+" rows: "+metricsLine(metrics)+"\n")
	return err
}

// score reads the model's features as well as what spec asks for, and returns margins[output][row].
func (s Scoring) score(ctx context.Context, m *model.Model, spec datafile.Spec) (*datafile.Table, [][]float32, error) {
	spec.Others, spec.Decimal, spec.Threads = datafile.Skip, s.Decimal, s.Threads
	for _, f := range m.Features {
		spec.Columns[f.Name] = frame.Number
		if f.Categorical {
			spec.Columns[f.Name] = frame.Text
		}
	}
	t, err := datafile.Read(ctx, s.Data, spec)
	if err != nil {
		return nil, nil, err
	}
	for _, f := range m.Features {
		c := t.Column(f.Name)
		if f.Categorical != (c.Kind == frame.Text) {
			return nil, nil, fmt.Errorf("%s is damaged (it has two features named %q); copy it again", s.Model, f.Name)
		}
		if unseen := slices.DeleteFunc(slices.Clone(c.Words), func(w string) bool { return slices.Contains(f.Categories, w) }); len(unseen) > 0 {
			say(s.Log, "column %q has categories that training did not see, and they count as missing: %s\n", f.Name, frame.QuoteNames(unseen))
		}
	}
	margins, err := boost.Margins(ctx, m, t.Frame, s.Threads)
	return t, margins, err
}
