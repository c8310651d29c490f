package boosting

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// About is what Python shows of a model.
func About(m *model.Model) map[string]any {
	var features []string
	for _, f := range m.Features {
		features = append(features, f.Name)
	}
	return map[string]any{
		"objective": m.Objective, "label": m.Label, "exposure": m.Exposure, "event": m.Event, "power": m.Power,
		"classes": m.Classes, "features": features, "importance": m.Importance(), "rounds": len(m.Trees) / m.Outputs(),
		"privacy": m.Privacy,
	}
}

// outcome is what Python gets of training or cross-validation.
func (r *rows) outcome(result *job.Result) map[string]any {
	out := map[string]any{"search": result.Search}
	trained := result.Trained
	if trained == nil {
		return out
	}
	labels := map[string]string{}
	for _, class := range trained.Model.Classes {
		if word, found := r.labels[frame.Key(class)]; found {
			labels[class] = word
		}
	}
	columns := make([]string, len(trained.Model.Features))
	for i, f := range trained.Model.Features {
		columns[i] = r.names[frame.Key(f.Name)]
	}
	history := make([]map[string]any, len(trained.Curve))
	for i, report := range trained.Curve {
		history[i] = metrics(report)
	}
	out["file"], out["labels"], out["columns"] = trained.File, labels, columns
	out["metrics"], out["history"] = metrics(trained.Final), history
	return out
}

func metrics(r boost.Report) map[string]any {
	if r.Valid.Rows == 0 {
		return map[string]any{"train": r.Train}
	}
	return map[string]any{"train": r.Train, "valid": r.Valid}
}

// Apply begins to evaluate, or to predict into out: for each row a number, or one for each class.
func (t *Task) Apply(out []float64) {
	t.spawn(func(ctx context.Context) (any, error) {
		r := &t.rows
		if _, err := t.data(); err != nil {
			return nil, err
		}
		margins, err := boost.Margins(ctx, r.model, r.train, r.request.threads())
		if err != nil {
			return nil, err
		}
		r.warnOfUnknownCategories(t.options().Warn)
		if r.request.Command == "evaluate" {
			return boost.Evaluate(r.model, r.train, r.params, margins)
		}
		return true, r.predict(out, margins)
	})
}

func (r *rows) warnOfUnknownCategories(warn func(string)) {
	for _, f := range r.model.Features {
		known := func(word string) bool { return frame.Find(f.Categories, word) >= 0 }
		unknown := slices.DeleteFunc(slices.Clone(r.train.Column(f.Name).Words), known)
		if len(unknown) > 0 {
			warn(fmt.Sprintf("column %q has categories that the model lacks, and they count as missing: %s", f.Name, frame.QuoteNames(unknown)))
		}
	}
}

func (r *rows) predict(out []float64, margins [][]float32) error {
	width := max(len(r.model.Classes), 1)
	exposure := r.train.Column(r.params.Exposure)
	for row, margin := range margins[0] {
		cells := out[row*width:][:width]
		switch r.model.Objective {
		case model.Regression:
			cells[0] = float64(margin)
		case model.Binary:
			cells[0], cells[1] = model.Sigmoid(-margin), model.Sigmoid(margin)
		case model.Multiclass:
			model.Softmax(cells, margins, row)
		default:
			cells[0] = model.Rate(margin)
		}
		if exposure == nil {
			continue
		}
		if exposure.At(row) < 0 {
			return r.train.ErrorAt(row, exposure.Name, "holds an exposure below 0; correct it")
		}
		cells[0] *= float64(exposure.At(row))
	}
	return nil
}
