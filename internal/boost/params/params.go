// Package params holds the training parameters. One table gives each its name, its
// range and its description, for flags, checks, the parties' hello and the manual.
package params

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// Params decide the model. All parties must give the same.
type Params struct {
	Label, Weight   string
	Exposure, Event string
	Categorical     []string
	Schema          *study.Schema   // may be nil
	Objective       model.Objective // "" infers it from the labels
	PositiveClass   string
	TweediePower    float64
	Monotone        []string     // each is NAME=1 or NAME=-1
	InitModel       *model.Model // to add trees to; may be nil. See [Params.Inherit]
	Rounds          int
	MaxDepth        int
	LearningRate    float64
	Lambda          float64
	MinChildWeight  float64
	MinLeafRows     int
	MinCategoryRows int
	MaxBins         int
	Subsample       float64
	Colsample       float64
	GradientBits    int
	Pipeline        bool
	Seed            int64
	EarlyStopping   int // 0 is off
	Privacy

	// Spell gives the caller's own spelling of a parameter or an input, for messages. It may be nil.
	Spell func(name string) string
}

// NonFeatures lists the columns that the parameters name for another use than as a feature.
func (p Params) NonFeatures() []string {
	return slices.DeleteFunc([]string{p.Label, p.Weight, p.Exposure, p.Event}, func(name string) bool { return name == "" })
}

var placeholder = regexp.MustCompile(`\{[a-z-]+\}`)

// Name is the caller's spelling of a name.
func (p Params) Name(name string) string {
	if p.Spell == nil {
		return name
	}
	return p.Spell(name)
}

// Text spells each {name} in a message as the caller does.
func (p Params) Text(message string) string {
	return placeholder.ReplaceAllStringFunc(message, func(name string) string { return p.Name(name[1 : len(name)-1]) })
}

// Errorf is [fmt.Errorf], with the format passed through [Params.Text].
func (p Params) Errorf(format string, args ...any) error { return fmt.Errorf(p.Text(format), args...) }

// Validate names every parameter that is out of range.
func (p Params) Validate() error {
	var problems []error
	values := p.Values()
	for _, parameter := range Table {
		if parameter.problem == nil || parameter.Auto != "" && values[parameter.Name] == AutoText {
			continue
		}
		problem := parameter.problem(p)
		if problem != "" {
			problems = append(problems, errors.New(p.Name(parameter.Name)+" "+problem))
		}
	}
	return errors.Join(problems...)
}

// Values spells each parameter's value in one way, for comparing and for the run record. The
// categorical columns are left out: they are compared with the other columns. Checkpoints hold these
// spellings, so they cannot change, and [Recorded] needs a value for each new parameter.
func (p Params) Values() map[string]string {
	values := map[string]string{"monotone": p.monotoneText()}
	for _, parameter := range Table {
		switch field := parameter.Field(&p).(type) {
		case *string:
			values[parameter.Name] = frame.Key(*field)
		case *bool:
			values[parameter.Name] = strconv.FormatBool(*field)
		case *int:
			values[parameter.Name] = strconv.Itoa(*field)
		case *int64:
			values[parameter.Name] = strconv.FormatInt(*field, 10)
		case *float64:
			values[parameter.Name] = strconv.FormatFloat(*field, 'g', -1, 64)
		case **study.Schema:
			values[parameter.Name] = (*field).Digest()
		case **model.Model:
			values[parameter.Name] = (*field).Digest()
		}
		if parameter.Auto != "" && isAuto(parameter.Field(&p)) {
			values[parameter.Name] = AutoText
		}
	}
	return values
}
