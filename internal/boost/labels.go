package boost

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// maxInferredClasses is the most distinct whole numbers that are taken for classes without --objective.
const maxInferredClasses = 20

// A census counts rows by the kind of their label. Small whole numbers are counted one by one, so that
// the usual class numbers are found by a sum, and nobody learns which party has which.
type census struct {
	words, others int64
	whole         [257]int64 // -1 to 255
}

func takeCensus(label *datafile.Column, objective model.Objective) (c census) {
	for _, chunk := range label.Chunks {
		for _, y := range chunk {
			switch {
			case label.Kind == datafile.Text:
				c.words++
			case objective != model.Regression && y >= -1 && y <= 255 && y == float32(int(y)):
				c.whole[int(y)+1]++
			default:
				c.others++
			}
		}
	}
	return c
}

func (c *census) wholeNames() (names []string) {
	for i, n := range c.whole {
		if n > 0 {
			names = append(names, strconv.Itoa(i-1))
		}
	}
	return names
}

// agreeLabels counts the rows, and sets the model's objective and classes.
func (j *job) agreeLabels(ctx context.Context) error {
	label := j.data.Train.Column(j.Label)
	c := takeCensus(label, j.Objective)
	j.train.total = int64(j.data.Train.Rows)
	if j.data.Valid != nil {
		j.valid.total = int64(j.data.Valid.Rows)
	}
	err := j.sum(ctx, &j.traffic.Counts, func(p *packer) {
		const width = 48
		for _, count := range []*int64{&j.train.total, &j.valid.total, &c.words, &c.others} {
			p.unsigned(count, width)
		}
		p.counts(c.whole[:], width)
	})
	m, classes := j.model, c.wholeNames()
	switch {
	case err != nil:
		return err
	case j.train.total == 0:
		return errors.New("there are no rows to train on; one party or more must have some in --data")
	case max(j.train.total, j.valid.total) > maxRows:
		return fmt.Errorf("the parties have %d rows, and the limit is %d; use a sample of them", max(j.train.total, j.valid.total), maxRows)
	case j.EarlyStopping > 0 && j.valid.total == 0:
		return errors.New("--early-stopping needs validation rows; give --valid at one party or more")
	case j.Objective == "" && c.words > 0 && c.words < j.train.total:
		return fmt.Errorf("some parties' labels in %q are words and others' are numbers; spell the classes alike, or give --objective", j.Label)
	case j.Objective == model.Regression,
		j.Objective == "" && j.PositiveClass == "" && (c.others > 0 || len(classes) > maxInferredClasses):
		m.Objective = model.Regression
		return nil
	case c.words > 0 || c.others > 0:
		if classes, err = j.unionOfClasses(ctx, label); err != nil {
			return err
		}
	}
	return j.setClasses(classes)
}

func (j *job) unionOfClasses(ctx context.Context, label *datafile.Column) ([]string, error) {
	mine, ok := classNames(label)
	if !ok {
		return nil, j.fail(tooManyClasses(j.data.Train, label))
	}
	all, err := announce(ctx, &j.link, mine)
	if err != nil {
		return nil, err
	}
	names := sortNames(slices.Concat(all...))
	classes := mergeCases(names)
	if len(classes) < len(names) {
		j.note("labels that differ only in letter case count as one class")
	}
	if alike := lookAlikes(classes); alike != nil && j.Objective == "" {
		return nil, fmt.Errorf("the labels %s look like one class; correct them, or if they differ, give --objective", datafile.QuoteNames(alike))
	}
	return classes, nil
}

func (j *job) setClasses(classes []string) error {
	m := j.model
	m.Objective, m.Classes = model.Binary, classes
	if j.Objective == model.Multiclass || j.Objective == "" && j.PositiveClass == "" && len(classes) > 2 {
		m.Objective = model.Multiclass
	}
	switch positive := classIndex(classes, datafile.Name(j.PositiveClass)); {
	case len(classes) == 0:
		return errors.New("the parties' counts show rows but no labels, so one sent false counts; check that all run a released fedcomm")
	case len(classes) == 1:
		return fmt.Errorf("every row has the label %q, so there is nothing to learn; check --label", classes[0])
	case len(classes) > model.MaxNames:
		return fmt.Errorf("the parties have %d classes, and the limit is %d; merge the rare ones", len(classes), model.MaxNames)
	case m.Objective == model.Binary && len(classes) > 2:
		return fmt.Errorf("a binary model needs two classes, but the labels are %s; correct them, or use --objective multiclass", datafile.QuoteNames(classes))
	case j.PositiveClass != "" && positive < 0:
		return fmt.Errorf("--positive-class is %q, but the labels are %s", j.PositiveClass, datafile.QuoteNames(classes))
	case j.PositiveClass != "" && positive == 0:
		slices.Reverse(classes)
	}
	return nil
}

func classIndex(classes []string, name string) int {
	return slices.IndexFunc(classes, func(class string) bool { return datafile.Key(class) == datafile.Key(name) })
}

func className(label *datafile.Column, cell float32) string {
	if label.Kind == datafile.Text {
		return label.Words[int(cell)]
	}
	return strconv.FormatFloat(float64(cell), 'f', -1, 32)
}

// classNames returns a column's distinct labels, unless they are too many to be classes.
func classNames(label *datafile.Column) (names []string, ok bool) {
	seen := map[float32]bool{}
	for _, chunk := range label.Chunks {
		for _, y := range chunk {
			if seen[y] {
				continue
			}
			if seen[y], names = true, append(names, className(label, y)); len(names) > model.MaxNames {
				return nil, false
			}
		}
	}
	return sortNames(names), true
}

// targets returns each row's label: the number to predict, or the index of its class.
func targets(t *datafile.Table, label *datafile.Column, m *model.Model) ([]float32, error) {
	ys := slices.Concat(label.Chunks...)
	if m.Objective == model.Regression {
		if label.Kind == datafile.Text {
			return nil, &datafile.Error{Path: t.Path, Column: label.Name, Problem: "holds words, but the training labels are quantities"}
		}
		return ys, nil
	}
	classes := map[float32]float32{}
	for row, cell := range ys {
		class, ok := classes[cell]
		if !ok {
			if class = float32(classIndex(m.Classes, className(label, cell))); class < 0 {
				err := t.ErrorAt(row, label.Name, "holds a class that no training row has")
				err.Detail = "the classes are " + datafile.QuoteNames(m.Classes)
				return nil, err
			}
			classes[cell] = class
		}
		ys[row] = class
	}
	return ys, nil
}

// checkClasses refuses labels that cannot be classes, before any is shown to the other parties.
func checkClasses(t *datafile.Table, label *datafile.Column, p Params) error {
	classes := mergeCases(AnnouncedClasses(label, p))
	if len(classes) > 2 && (p.Objective == model.Binary || p.PositiveClass != "") {
		return &datafile.Error{Path: t.Path, Column: label.Name, Detail: "the labels are " + datafile.QuoteNames(classes),
			Problem: "a binary model needs two classes, but this file has more; check --label, or use --objective multiclass"}
	}
	for _, class := range classes {
		if code, err := strconv.ParseFloat(class, 64); err == nil && math.Abs(code) >= 1<<24 && (label.Kind == datafile.Number || label.Mixed != nil) {
			return &datafile.Error{Path: t.Path, Column: label.Name,
				Problem: "holds class codes from 16,777,216 up, which float32 cannot keep apart; put a letter before each"}
		}
	}
	return nil
}

// AnnouncedClasses returns the labels that training would show to the other parties, if theirs are of the same kind.
func AnnouncedClasses(label *datafile.Column, p Params) []string {
	c := takeCensus(label, p.Objective)
	if c.words == 0 && (c.others == 0 || p.Objective == model.Regression || p.Objective == "" && p.PositiveClass == "") {
		return nil
	}
	names, _ := classNames(label)
	return names
}
