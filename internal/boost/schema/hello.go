// Package schema has the parties agree on what their rows mean: the parameters, the
// features, the objective, the classes and the categories.
package schema

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// protocolVersion changes with anything that changes a sum's layout or a model's bytes.
const protocolVersion = 1

// A hello is the first thing that a party says.
type hello struct {
	Version     int               `json:"version"`
	Flags       map[string]string `json:"flags"`
	Features    []string          `json:"features"`
	Categorical []string          `json:"categorical"`
}

// Party is what one party brings to the agreement.
type Party struct {
	Aggregator   *aggregate.Aggregator
	Params       params.Params
	Train, Valid *frame.Frame // Valid may be nil
	Features     []*frame.Column
	Resumable    bool
	Note         func(string)

	agreed Schema
}

// Schema is what all parties have agreed on.
type Schema struct {
	Model                *model.Model // with no base score and no trees
	TrainRows, ValidRows int64        // of all parties
}

// Agree returns the same schema at every party, or tells each who differs and how.
func (party *Party) Agree(ctx context.Context) (Schema, error) {
	party.agreed.Model = &model.Model{Label: frame.Key(party.Params.Label)}
	if err := party.agreeFeatures(ctx); err != nil {
		return Schema{}, err
	}
	if err := party.agreeLabels(ctx); err != nil {
		return Schema{}, err
	}
	return party.agreed, party.agreeCategories(ctx)
}

// AgreeOnParams checks that all parties give a further model the same parameters.
func AgreeOnParams(ctx context.Context, agg *aggregate.Aggregator, p params.Params) error {
	party := &Party{Aggregator: agg, Params: p}
	mine := hello{Version: protocolVersion, Flags: p.Values()}
	all, err := aggregate.Announce(ctx, agg, mine)
	if err != nil {
		return err
	}
	return refusal(party.flagProblems(all, mine))
}

func refusal(problems []string) error {
	if problems == nil {
		return nil
	}
	return errors.New("all parties must have the same columns and training flags, but:\n  " + strings.Join(problems, "\n  "))
}

// agreeFeatures checks that all parties are doing the same job, and sets the model's features, in rank 0's order.
func (party *Party) agreeFeatures(ctx context.Context) error {
	mine := hello{Version: protocolVersion, Flags: party.Params.Values()}
	mine.Flags["checkpoint"] = strconv.FormatBool(party.Resumable)
	for _, c := range party.Features {
		mine.Features = append(mine.Features, c.Name)
		if c.Kind == frame.Text {
			mine.Categorical = append(mine.Categorical, frame.Key(c.Name))
		}
	}
	slices.Sort(mine.Categorical)
	all, err := aggregate.Announce(ctx, party.Aggregator, mine)
	if err != nil {
		return err
	}
	versions := party.differences(all, func(h hello) string { return strconv.Itoa(h.Version) })
	if versions != "" {
		return fmt.Errorf("the parties must run the same version of fedcomm; the trainer's protocol is %s", versions)
	}
	if err := refusal(slices.Concat(party.columnProblems(all), party.flagProblems(all, mine))); err != nil {
		return err
	}

	spelling, m := spellings{}, party.agreed.Model
	for _, h := range all {
		spelling.add(h.Features)
	}
	for _, name := range all[0].Features {
		key := frame.Key(name)
		m.Features = append(m.Features, model.Feature{Name: spelling[key], Categorical: slices.Contains(mine.Categorical, key)})
	}
	return nil
}

func (party *Party) flagProblems(all []hello, mine hello) (problems []string) {
	compare := func(name string, value func(hello) string) {
		values := party.differences(all, value)
		if values != "" {
			problems = append(problems, party.Params.Name(name)+" is "+values)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(mine.Flags)) {
		compare(name, func(h hello) string { return h.Flags[name] })
	}
	known := func(name string) bool {
		_, found := mine.Flags[name]
		return found
	}
	for rank, h := range all {
		unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(h.Flags)), known)
		if len(unknown) > 0 {
			problems = append(problems, fmt.Sprintf("%s has %s among its flags, which this fedcomm lacks, so upgrade fedcomm",
				party.Aggregator.Describe(rank), frame.QuoteNames(unknown)))
			break
		}
	}
	compare("categorical", func(h hello) string { return strings.Join(h.Categorical, ",") })
	return problems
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
