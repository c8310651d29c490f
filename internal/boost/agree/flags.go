package agree

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Earlier is what a checkpoint says of the run that a job continues.
type Earlier struct {
	Flags map[string]string `json:"flags"`
	// CaseMatters is set if its trees tell apart categories that differ only in letter case.
	CaseMatters bool `json:"case_matters"`
}

// OnParams checks that all parties give a further model the same parameters.
func OnParams(ctx context.Context, agg *aggregate.Aggregator, p params.Params) error {
	party := &Party{Aggregator: agg, Params: p}
	all, err := aggregate.Announce(ctx, agg, hello{Version: protocolVersion, Flags: p.Values()})
	if err != nil {
		return err
	}
	return refusal(party.flagProblems(all, p.Values()))
}

// firstGiven returns each flag's value at the first party that gave one. Until the defaults
// are known, those who gave none are taken to agree with it.
func firstGiven(all []hello, mine hello) map[string]string {
	values := maps.Clone(mine.Flags)
	for _, h := range slices.Backward(all) {
		for name, value := range h.Flags {
			if _, known := values[name]; known && value != params.AutoText {
				values[name] = value
			}
		}
	}
	return values
}

// flagProblems compares the flags that defaults names. It also gives those their values where a party left them open.
func (party *Party) flagProblems(all []hello, defaults map[string]string) (problems []string) {
	compare := func(name string, value func(hello) string) {
		values := party.differences(all, value)
		if values != "" {
			problems = append(problems, party.Params.Name(name)+" is "+values)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		compare(name, func(h hello) string {
			if h.Flags[name] == params.AutoText {
				return defaults[name]
			}
			return h.Flags[name]
		})
	}
	known := func(name string) bool {
		_, found := defaults[name]
		return found || name == checkpointFlag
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

// chooseDefaults fills in the parameters that were not given, and says how.
func (party *Party) chooseDefaults(all []hello) error {
	rows := party.agreed.TrainRows
	defaults, source := params.ForRows(rows), fmt.Sprintf("the defaults for %d rows are", rows)
	if party.earlier != nil {
		defaults, source = params.Recorded(party.earlier.Flags), "the checkpoint was made with"
	}
	if err := refusal(party.flagProblems(all, defaults.Values())); err != nil {
		return err
	}
	given, p := party.Params.Values(), party.Params.Or(defaults)
	values := p.Values()
	var chosen []string
	for _, parameter := range params.Table {
		name := parameter.Name
		if values[name] == params.AutoText {
			return p.Errorf("a checkpoint is damaged, since it lacks %s; to start afresh, every party needs an empty {checkpoint} folder", p.Name(name))
		}
		if given[name] == params.AutoText {
			chosen = append(chosen, p.Name(name)+" "+values[name])
		}
	}
	if chosen != nil {
		party.Note(source + " " + strings.Join(chosen, ", "))
	}
	party.agreed.Params, party.agreed.Defaults = p, defaults
	if err := p.Validate(); err != nil {
		return err
	}
	return party.refuseLooserDefaults(p)
}

// refuseLooserDefaults keeps another party's checkpoint, which is only its claim, from showing more
// of this party's rows than its flags, today's defaults or its own checkpoint would.
func (party *Party) refuseLooserDefaults(p params.Params) error {
	usual := party.Params.Or(params.ForRows(party.agreed.TrainRows))
	own := usual
	if party.Earlier != nil {
		own = party.Params.Or(params.Recorded(party.Earlier.Flags))
	}
	var flags []string
	check := func(name string, looser bool) {
		if looser {
			flags = append(flags, p.Name(name)+" "+p.Values()[name])
		}
	}
	check("max-depth", p.MaxDepth > max(usual.MaxDepth, own.MaxDepth))
	check("min-leaf-rows", p.MinLeafRows < min(usual.MinLeafRows, own.MinLeafRows))
	check("min-category-rows", p.MinCategoryRows < min(usual.MinCategoryRows, own.MinCategoryRows))
	check("max-bins", p.MaxBins > max(usual.MaxBins, own.MaxBins))
	if flags == nil {
		return nil
	}
	agg := party.Aggregator
	return agg.Fail(p.Errorf("another party's checkpoint has values that show more of the rows than the defaults do, and %[1]s holds none that confirms them; "+
		"to accept them, give %[2]s at %[1]s, or to start afresh, give every party an empty {checkpoint} folder", agg.Describe(agg.Rank()), strings.Join(flags, " ")))
}
