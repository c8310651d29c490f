package agree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// maxInferredClasses is the most distinct whole numbers that are taken for classes unless an objective is given.
const maxInferredClasses = 20

// A labelCounts counts rows by the kind of their label. Small whole numbers are counted one by one, so that
// the usual class numbers are found by a sum, and nobody learns which party has which.
type labelCounts struct {
	words, others int64
	whole         [257]int64 // -1 to 255
}

func countLabels(label *frame.Column, objective model.Objective) (c labelCounts) {
	for _, chunk := range label.Chunks {
		for _, y := range chunk {
			switch {
			case label.Kind == frame.Text:
				c.words++
			case !objective.Quantity() && y >= -1 && y <= 255 && y == float32(int(y)):
				c.whole[int(y)+1]++
			default:
				c.others++
			}
		}
	}
	return c
}

func (c *labelCounts) wholeNames() (names []string) {
	for i, n := range c.whole {
		if n > 0 {
			names = append(names, strconv.Itoa(i-1))
		}
	}
	return names
}

// agreeLabels counts the rows, and sets the model's objective and classes.
func (party *Party) agreeLabels(ctx context.Context) error {
	label := party.Train.Column(party.Params.Label)
	own := countLabels(label, party.Params.Objective)
	c, err := party.countRows(ctx, own)
	if err != nil {
		return err
	}
	p, classes := party.Params, c.wholeNames()
	switch {
	case p.Schema != nil && p.Schema.Classes != nil:
		classes = sortNames(slices.Clone(p.Schema.Classes))
	case p.Objective == "" && c.words > 0 && c.words < party.agreed.TrainRows:
		return p.Errorf("some parties' labels in %q are words and others' are numbers; spell the classes alike, or give {objective}", p.Label)
	case p.Objective.Quantity(),
		p.Objective == "" && p.PositiveClass == "" && (c.others > 0 || len(classes) > maxInferredClasses):
		party.agreed.Model.Objective = cmp.Or(p.Objective, model.Regression)
		return nil
	case c.words > 0 || c.others > 0:
		classes, err = party.unionOfClasses(ctx, label)
	default:
		err = party.checkSharedNumbers(own, c)
	}
	if err != nil {
		return err
	}
	if p.InitModel != nil {
		classes = party.withInitialClasses(classes)
	}
	return party.setClasses(classes)
}

// countRows sums the rows, the parties that have any of each kind, the labels, and the parties that have standardised each feature.
func (party *Party) countRows(ctx context.Context, c labelCounts) (labelCounts, error) {
	agreed, agg := &party.agreed, party.Aggregator
	agreed.TrainRows = int64(party.Train.Rows)
	if party.Valid != nil {
		agreed.ValidRows = int64(party.Valid.Rows)
	}
	holders, validators := min(agreed.TrainRows, 1), min(agreed.ValidRows, 1)
	standardised := party.standardised()
	err := agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		const width = 48
		for _, count := range []*int64{&agreed.TrainRows, &agreed.ValidRows, &c.words, &c.others} {
			p.Unsigned(count, width)
		}
		p.Unsigned(&holders, width/2)
		p.Unsigned(&validators, width/2)
		p.Counts(c.whole[:], width)
		p.Counts(standardised, exactmath.BitsFor(int64(agg.Parties())))
	})
	most := max(agreed.TrainRows, agreed.ValidRows)
	switch {
	case err != nil:
		return c, err
	case agreed.TrainRows == 0:
		return c, party.Params.Errorf("there are no rows to train on; one party or more must have some in {data}")
	case most > frame.MaxRows:
		return c, fmt.Errorf("the parties have %d rows, and the limit is %d; use a sample of them", most, frame.MaxRows)
	case party.Params.EarlyStopping > 0 && agreed.ValidRows == 0:
		return c, party.Params.Errorf("{early-stopping} needs validation rows; give {valid} at one party or more")
	}
	party.warnOfFewHolders(holders, "rows")
	if agreed.ValidRows > 0 {
		party.warnOfFewHolders(validators, "validation rows")
	}
	return c, party.refuseStandardised(standardised)
}

func (party *Party) unionOfClasses(ctx context.Context, label *frame.Column) ([]string, error) {
	mine, ok := classNames(label)
	if !ok {
		return nil, party.Aggregator.Fail(TooManyClasses(party.Train, party.Params))
	}
	if err := party.refuseIdentifiers(label); err != nil {
		return nil, err
	}
	all, err := aggregate.Announce(ctx, party.Aggregator, mine)
	if err != nil {
		return nil, err
	}
	names := sortNames(slices.Concat(all...))
	classes := mergeCases(names)
	if len(classes) < len(names) {
		party.Note("labels that differ only in letter case count as one class")
	}
	if alike := lookAlikes(classes); alike != nil && party.Params.Objective == "" {
		return nil, party.Params.Errorf("the labels %s look like one class; correct them, or if they differ, give {objective}", frame.QuoteNames(alike))
	}
	return classes, party.checkSharedNames(all)
}

// withInitialClasses keeps all classes of the initial model, in its spelling.
func (party *Party) withInitialClasses(classes []string) []string {
	known := party.Params.InitModel.Classes
	added := without(classes, known)
	if len(added) > 0 && party.Params.Objective == model.Multiclass {
		party.Warn(fmt.Sprintf(party.Params.Text("{init-model} lacks the classes %s, so they are added; check that they are spelled as before"), frame.QuoteNames(added)))
	}
	return sortNames(slices.Concat(known, added))
}

func (party *Party) setClasses(classes []string) error {
	m := party.agreed.Model
	m.Objective, m.Classes = model.Binary, classes
	if party.Params.Objective == model.Multiclass || party.Params.Objective == "" && party.Params.PositiveClass == "" && len(classes) > 2 {
		m.Objective = model.Multiclass
	}
	switch positive := frame.Find(classes, party.Params.PositiveClass); {
	case len(classes) == 0:
		return errors.New("the parties' counts show rows but no labels, so one sent false counts; check that all run a released fedcomm")
	case len(classes) == 1:
		return party.Params.Errorf("every row has the label %q, so there is nothing to learn; check {label}", classes[0])
	case len(classes) > model.MaxNames:
		return fmt.Errorf("the parties have %d classes, and the limit is %d; merge the rare ones", len(classes), model.MaxNames)
	case m.Objective == model.Binary && len(classes) > 2 && party.Params.InitModel != nil:
		return party.Params.Errorf("{init-model} has the two classes %s, but with the labels there are %s; correct them, or train afresh",
			frame.QuoteNames(party.Params.InitModel.Classes), frame.QuoteNames(classes))
	case m.Objective == model.Binary && len(classes) > 2:
		return party.Params.Errorf("a binary model needs two classes, but the labels are %s; correct them, or use {objective} multiclass", frame.QuoteNames(classes))
	case party.Params.PositiveClass != "" && positive < 0:
		return party.Params.Errorf("{positive-class} is %q, but the labels are %s", party.Params.PositiveClass, frame.QuoteNames(classes))
	case party.Params.InitModel != nil && m.Objective == model.Binary:
		m.Classes = party.Params.InitModel.Classes
	case party.Params.PositiveClass != "" && positive == 0:
		slices.Reverse(classes)
	}
	return nil
}

// classNames returns a column's distinct labels, unless they are too many to be classes.
func classNames(label *frame.Column) (names []string, ok bool) {
	seen := map[float32]bool{}
	for _, chunk := range label.Chunks {
		for _, y := range chunk {
			if seen[y] {
				continue
			}
			seen[y] = true
			names = append(names, label.Spell(y))
			if len(names) > model.MaxNames {
				return nil, false
			}
		}
	}
	return sortNames(names), true
}

// Targets returns each row's label: the number to predict, or the index of its class.
func Targets(t *frame.Frame, label *frame.Column, m *model.Model) ([]float32, error) {
	ys := slices.Concat(label.Chunks...)
	if len(m.Classes) == 0 {
		if label.Kind == frame.Text {
			return nil, &frame.Error{Source: t.Source, Column: label.Name, Problem: "holds words, but the training labels are quantities"}
		}
		return ys, nil
	}
	classes := map[float32]float32{}
	for row, cell := range ys {
		class, ok := classes[cell]
		if !ok {
			class = float32(frame.Find(m.Classes, label.Spell(cell)))
			if class < 0 {
				err := t.ErrorAt(row, label.Name, "holds a class that no training row has")
				err.Detail = "the classes are " + frame.QuoteNames(m.Classes)
				return nil, err
			}
			classes[cell] = class
		}
		ys[row] = class
	}
	return ys, nil
}

// CheckClasses refuses labels that cannot be classes, before any is shown to the other parties.
func CheckClasses(t *frame.Frame, p params.Params) error {
	label := t.Column(p.Label)
	classes := mergeCases(AnnouncedClasses(label, p))
	if len(classes) > 2 && (p.Objective == model.Binary || p.PositiveClass != "") {
		return &frame.Error{Source: t.Source, Column: label.Name, Detail: "the labels are " + frame.QuoteNames(classes),
			Problem: p.Text("a binary model needs two classes, but this file has more; check {label}, or use {objective} multiclass")}
	}
	for _, class := range classes {
		if code, err := strconv.ParseFloat(class, 64); err == nil && math.Abs(code) >= 1<<24 && (label.Kind == frame.Number || label.Mixed != nil) {
			return &frame.Error{Source: t.Source, Column: label.Name,
				Problem: "holds class codes from 16,777,216 up, which float32 cannot keep apart; put a letter before each"}
		}
	}
	return nil
}

// TooManyClasses is the error for a frame whose labels cannot all be classes.
func TooManyClasses(t *frame.Frame, p params.Params) error {
	return &frame.Error{Source: t.Source, Column: t.Column(p.Label).Name, Problem: fmt.Sprintf(
		p.Text("has more than the %d classes allowed; check {label}, and for a quantity use {objective} regression"), model.MaxNames)}
}

// AnnouncedClasses returns the labels that training would show to the other parties, if theirs are of the same kind.
func AnnouncedClasses(label *frame.Column, p params.Params) []string {
	c := countLabels(label, p.Objective)
	if p.Schema != nil && p.Schema.Classes != nil || c.words == 0 && (c.others == 0 || p.Objective.Quantity() || p.Objective == "" && p.PositiveClass == "") {
		return nil
	}
	names, _ := classNames(label)
	return names
}

// LikelyOutputs returns the number of trees in a round, if the other parties' labels are like these.
func LikelyOutputs(label *frame.Column, p params.Params) int {
	c := countLabels(label, p.Objective)
	classes := max(len(AnnouncedClasses(label, p)), len(c.wholeNames()))
	if p.InitModel != nil {
		classes = max(classes, len(p.InitModel.Classes))
	}
	if p.Schema != nil && p.Schema.Classes != nil {
		classes = len(p.Schema.Classes)
	} else if p.Objective == "" && c.words == 0 && (c.others > 0 || classes > maxInferredClasses) {
		return 1
	}
	if classes <= 2 && p.Objective != model.Multiclass {
		return 1
	}
	return max(classes, 2)
}
