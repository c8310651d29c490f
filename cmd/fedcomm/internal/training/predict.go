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
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// Scoring applies a model to one file, with no other party.
type Scoring struct {
	Model, Data string
	Reading
	Out, Log io.Writer
}

// modelCopies is how many times its file's size it takes to decode a model.
const modelCopies = 4

func loadModel(path string) (*model.Model, error) {
	content, err := readFile(path, model.MaxBytes, modelCopies)
	if err != nil {
		return nil, err
	}
	m, err := model.Decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Predict writes CSV with one row for each of the file's: the kept columns, then the prediction.
func (s Scoring) Predict(ctx context.Context, keep []string) error {
	m, err := loadModel(s.Model)
	if err != nil {
		return err
	}
	t, margins, err := s.score(ctx, m, datafile.Spec{Columns: map[string]datafile.Kind{}, Keep: keep, BlankRows: true}, "")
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
	m, err := loadModel(s.Model)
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
	columns := map[string]datafile.Kind{label: labelKindOf(m)}
	if weight != "" {
		columns[weight] = frame.Number
	}
	t, margins, err := s.score(ctx, m, datafile.Spec{Columns: columns}, label)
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
func (s Scoring) score(ctx context.Context, m *model.Model, spec datafile.Spec, label string) (*datafile.Table, [][]float32, error) {
	spec.Others = datafile.Skip
	for _, f := range m.Features {
		spec.Columns[f.Name] = frame.Number
		if f.Categorical {
			spec.Columns[f.Name] = frame.Text
		}
	}
	t, err := s.readTable(ctx, s.Data, spec, m.Schema, label)
	if err != nil {
		return nil, nil, err
	}
	if t.Dropped != "" {
		say(s.Log, "warning: %s\n", droppedWarning(t))
	}
	for _, f := range m.Features {
		c := t.Column(f.Name)
		if f.Categorical != (c.Kind == frame.Text) {
			return nil, nil, fmt.Errorf("%s is damaged (it has two features named %q); copy it again", s.Model, f.Name)
		}
		known := func(word string) bool { return frame.Find(f.Categories, word) >= 0 }
		unknown := slices.DeleteFunc(slices.Clone(c.Words), known)
		if len(unknown) > 0 {
			say(s.Log, "column %q has categories that the model lacks, and they count as missing: %s\n", f.Name, frame.QuoteNames(unknown))
		}
	}
	const bytesPerMargin = 4
	need := int64(t.Rows) * int64(m.Outputs()) * bytesPerMargin
	if label != "" {
		need *= 16 // for the sorted scores of an exact AUC
	}
	if err := memory.Check(need); err != nil {
		return nil, nil, fmt.Errorf("scoring %s %w; split the file, or use a machine with more", s.Data, err)
	}
	margins, err := boost.Margins(ctx, m, t.Frame, s.Threads)
	return t, margins, err
}
