package training

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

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
	// Exposure and Event name columns. They default to those that the model was trained on.
	Exposure, Event string
	// RateOnly predicts for one unit of exposure, and reads none.
	RateOnly bool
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
	s, err = s.forModel(m)
	if err != nil {
		return err
	}
	columns := map[string]datafile.Kind{}
	if s.Exposure != "" {
		columns[s.Exposure] = frame.Number
	}
	t, margins, err := s.score(ctx, m, datafile.Spec{Columns: columns, Keep: keep, BlankRows: true}, "")
	if inFile, ok := errors.AsType[*frame.Error](err); ok && s.Exposure != "" && strings.Contains(inFile.Problem, strconv.Quote(s.Exposure)) {
		return fmt.Errorf("%w; name the exposure's column with --exposure, or use --rate-only", err)
	}
	if err != nil {
		return err
	}
	exposure := t.Column(s.Exposure)
	for row := 0; exposure != nil && row < t.Rows; row++ {
		if exposure.At(row) < 0 {
			return t.ErrorAt(row, exposure.Name, "holds an exposure below 0; correct it, or use --rate-only")
		}
	}
	cells := append(slices.Clone(keep), s.outputColumns(m)...)
	for i := range cells {
		cells[i] = datafile.Inert(cells[i])
	}
	out := csv.NewWriter(s.Out)
	err = out.Write(cells)
	probabilities := make([]float64, len(margins))
	for row := 0; row < t.Rows && err == nil; row++ {
		cells = cells[:0]
		for _, kept := range t.Kept {
			cells = append(cells, datafile.Inert(kept[row]))
		}
		switch margin := margins[0][row]; m.Objective {
		case model.Regression:
			cells = append(cells, number(float64(margin)))
		case model.Poisson, model.Tweedie, model.Cox:
			if exposure != nil {
				cells = append(cells, number(float64(exposure.At(row))*model.Rate(margin)))
			}
			cells = append(cells, number(model.Rate(margin)))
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

// number leaves a missing value empty.
func number(v float64) string {
	if math.IsNaN(v) {
		return ""
	}
	return strconv.FormatFloat(v, 'g', -1, 32)
}

// forModel fills in the columns that the model names.
func (s Scoring) forModel(m *model.Model) (Scoring, error) {
	switch {
	case (s.Exposure != "" || s.RateOnly) && m.Exposure == "":
		return s, fmt.Errorf("%s was trained without --exposure, so it predicts no rate; leave out --exposure and --rate-only", s.Model)
	case s.Event != "" && m.Event == "":
		return s, fmt.Errorf("%s is not a cox model; leave out --event", s.Model)
	}
	s.Event = cmp.Or(s.Event, m.Event)
	if !s.RateOnly {
		s.Exposure = cmp.Or(s.Exposure, m.Exposure)
	}
	for _, f := range m.Features {
		if frame.Find([]string{s.Exposure, s.Event}, f.Name) >= 0 {
			return s, fmt.Errorf("%q is a feature of the model; choose another column for --exposure or --event", f.Name)
		}
	}
	return s, nil
}

func (s Scoring) outputColumns(m *model.Model) []string {
	names := []string{"prediction"}
	switch {
	case s.RateOnly:
		return []string{"rate"}
	case s.Exposure != "":
		return append(names, "rate")
	case m.Objective == model.Binary:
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
	s, err = s.forModel(m)
	if err != nil {
		return err
	}
	label = cmp.Or(label, m.Label)
	for _, f := range m.Features {
		if key := frame.Key(f.Name); key == frame.Key(label) || f.Categorical && key == frame.Key(weight) {
			return fmt.Errorf("%q is a feature of the model; choose another column for --label or --weight", f.Name)
		}
	}
	p := params.Defaults()
	p.Label, p.Weight, p.Spell = label, weight, Flag
	p.Objective, p.Exposure, p.Event = m.Objective, s.Exposure, s.Event
	if err := p.Validate(); err != nil {
		return err
	}
	columns := map[string]datafile.Kind{}
	for _, name := range p.NonFeatures() {
		columns[name] = frame.Number
	}
	columns[label] = labelKindOf(m)
	t, margins, err := s.score(ctx, m, datafile.Spec{Columns: columns}, label)
	if err != nil {
		return err
	}
	if t.Rows == 0 {
		return &frame.Error{Source: s.Data, Problem: "has no rows to evaluate"}
	}
	metrics, err := boost.Evaluate(m, t.Frame, p, margins)
	if err != nil {
		return err
	}
	if metrics.Has(metric.Accuracy) && !metrics.Has(metric.AUC) {
		say(s.Log, "there is no AUC, because all rows have the same class\n")
	}
	if m.Objective == model.Cox && len(metrics.Values) == 0 {
		return &frame.Error{Source: s.Data, Column: s.Event, Problem: "has no event with any weight, so there is nothing to measure; use more rows"}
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
