// Package agree has the parties agree on what their rows mean: the parameters, the
// features, the objective, the classes and the categories.
package agree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// protocolVersion changes with anything that changes a sum's layout or a model's bytes.
const protocolVersion = 5

// checkpointFlag is compared like a parameter, though it does not decide the model.
const checkpointFlag = "checkpoint"

// A hello is the first thing that a party says.
type hello struct {
	Version     int               `json:"version"`
	Flags       map[string]string `json:"flags"`
	Features    []string          `json:"features"`
	Categorical []string          `json:"categorical"`
	Earlier     *Earlier          `json:"earlier,omitempty"`
	Task        Task              `json:"task,omitzero"`
}

// Party is what one party brings to the agreement.
type Party struct {
	Aggregator   *aggregate.Aggregator
	Params       params.Params
	Train, Valid *frame.Frame // Valid may be nil
	Features     []*frame.Column
	Task         Task
	Threads      int
	Resumable    bool
	Earlier      *Earlier // nil unless this party holds a checkpoint
	Note, Warn   func(string)

	agreed  Agreement
	earlier *Earlier // of the first party that holds one
}

// Agreement is what all parties have agreed on.
type Agreement struct {
	Model                *model.Model  // with no base score and no trees
	Params, Defaults     params.Params // the first with nothing left open
	TrainRows, ValidRows int64         // of all parties
	Resumes              bool          // some party holds a checkpoint
	Report               bool          // some party writes a report
}

// Agree returns the same at every party, or tells each who differs and how.
func (party *Party) Agree(ctx context.Context) (Agreement, error) {
	p := party.Params
	m := &model.Model{Label: frame.Key(p.Label), Exposure: frame.Key(p.Exposure), Event: frame.Key(p.Event), Schema: p.Schema}
	if p.Objective == model.Tweedie {
		m.Power = float32(p.TweediePower)
	}
	party.agreed.Model = m
	all, err := party.agreeFeatures(ctx)
	if err != nil {
		return Agreement{}, err
	}
	if err := party.agreeLabels(ctx); err != nil {
		return Agreement{}, err
	}
	if err := party.refuseQuantity(all); err != nil {
		return Agreement{}, err
	}
	if m.Objective == model.Multiclass && len(p.Monotone) > 0 {
		return Agreement{}, p.Errorf("{monotone} cannot hold for a multiclass model, whose probabilities add up to 1; leave it out, or give another {objective}")
	}
	if err := party.chooseDefaults(all); err != nil {
		return Agreement{}, err
	}
	err = party.agreeCategories(ctx)
	return party.agreed, err
}

func refusal(problems []string) error {
	if problems == nil {
		return nil
	}
	return errors.New("all parties must have the same columns and training flags, but:\n  " + strings.Join(problems, "\n  "))
}

// agreeFeatures checks that all parties are doing the same job, and sets the model's features, in rank 0's order or the initial model's.
func (party *Party) agreeFeatures(ctx context.Context) ([]hello, error) {
	mine := hello{Version: protocolVersion, Flags: party.Params.Values(), Earlier: party.Earlier, Task: party.Task}
	mine.Flags[checkpointFlag] = strconv.FormatBool(party.Resumable)
	for _, c := range party.Features {
		mine.Features = append(mine.Features, cmp.Or(c.Heading, c.Name))
		if c.Kind == frame.Text {
			mine.Categorical = append(mine.Categorical, frame.Key(c.Name))
		}
	}
	slices.Sort(mine.Categorical)
	all, err := aggregate.Announce(ctx, party.Aggregator, mine)
	if err != nil {
		return nil, err
	}
	versions := party.differences(all, func(h hello) string { return strconv.Itoa(h.Version) })
	if versions != "" {
		return nil, fmt.Errorf("the parties must run the same version of fedcomm; the trainer's protocol is %s", versions)
	}
	if err := party.agreeTask(all); err != nil {
		return nil, err
	}
	follows := party.spreadRegression(all)
	if err := refusal(slices.Concat(party.columnProblems(all), party.flagProblems(all, firstGiven(all, mine)))); err != nil {
		return nil, err
	}
	if follows {
		if err := party.followRegression(); err != nil {
			return nil, err
		}
	}
	for _, h := range all {
		party.earlier = cmp.Or(party.earlier, h.Earlier)
	}
	party.agreed.Resumes = party.earlier != nil
	m := party.agreed.Model
	if initial := party.Params.InitModel; initial != nil {
		m.Features = slices.Clone(initial.Features)
		return all, nil
	}
	for _, name := range featureNames(all) {
		categorical := slices.Contains(mine.Categorical, frame.Key(name))
		m.Features = append(m.Features, model.Feature{Name: name, Categorical: categorical, Direction: party.Params.Direction(name)})
	}
	return all, nil
}

// featureNames keeps a name as it is written if all parties write it so, since other
// programs match a model's names exactly. Otherwise it takes a tidy spelling.
func featureNames(all []hello) (names []string) {
	tidy, writers := spellings{}, map[string]int{}
	for _, h := range all {
		for _, name := range h.Features {
			tidy.add([]string{frame.Tidy(name)})
			writers[name]++
		}
	}
	for _, name := range all[0].Features {
		if writers[name] < len(all) || !model.Writable(name) {
			name = tidy[frame.Key(name)]
		}
		names = append(names, name)
	}
	return names
}

// differences says who has which value, or returns "" if all have the same.
func (party *Party) differences(all []hello, value func(hello) string) string {
	var values []string
	ranks := map[string][]int{}
	for rank, h := range all {
		v := value(h)
		if ranks[v] == nil {
			values = append(values, v)
		}
		ranks[v] = append(ranks[v], rank)
	}
	if len(values) == 1 {
		return ""
	}
	for i, v := range values {
		shown := fmt.Sprintf("%.200q", v)
		if v == "" {
			shown = "not given"
		}
		values[i] = shown + " at " + party.describe(ranks[v])
	}
	return strings.Join(values, "; ")
}

func (party *Party) describe(ranks []int) string {
	const most = 8
	var names []string
	for _, rank := range ranks[:min(len(ranks), most)] {
		names = append(names, party.Aggregator.Describe(rank))
	}
	if len(ranks) > most {
		names = append(names, fmt.Sprintf("%d more", len(ranks)-most))
	}
	return strings.Join(names, ", ")
}
