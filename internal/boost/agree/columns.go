package agree

import (
	"fmt"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// columnProblems blames the smaller side for each column that only some parties have.
func (party *Party) columnProblems(all []hello) []string {
	has, holders := make([]map[string]bool, len(all)), map[string]int{}
	var names []string
	for rank, h := range all {
		has[rank] = map[string]bool{}
		shared := rank == 0
		for _, name := range h.Features {
			key := frame.Key(name)
			// No frame repeats a name, so this party is faulty. Unchecked, each repeat would take memory at every party.
			if has[rank][key] {
				return []string{fmt.Sprintf("%s names the feature %.80q twice; check that it runs fedcomm train", party.Aggregator.Describe(rank), name)}
			}
			holders[key]++
			if holders[key] == 1 {
				names = append(names, name)
			}
			has[rank][key] = true
			shared = shared || has[0][key]
		}
		if !shared {
			return []string{fmt.Sprintf("%s and %s have no feature in common; vertical splits, in which parties hold different "+
				"columns of the same rows, are not supported", party.Aggregator.Describe(0), party.Aggregator.Describe(rank))}
		}
	}
	var problems []string
	for rank := range all {
		var lacks, extra []string
		for _, name := range names {
			key := frame.Key(name)
			if common := 2*holders[key] >= len(all); common && !has[rank][key] {
				lacks = append(lacks, name)
			} else if !common && has[rank][key] {
				extra = append(extra, name)
			}
		}
		who := party.Aggregator.Describe(rank)
		switch {
		case lacks != nil && extra != nil:
			const format = "%s lacks %s, but has %s; it can {rename} a column that is the same thing, and otherwise add an empty column or use {ignore}"
			problems = append(problems, fmt.Sprintf(party.Params.Text(format), who, frame.QuoteNames(lacks), frame.QuoteNames(extra)))
		case lacks != nil:
			const format = "%s lacks %s; it can add an empty column, or the others can use {ignore}"
			problems = append(problems, fmt.Sprintf(party.Params.Text(format), who, frame.QuoteNames(lacks)))
		case extra != nil:
			const format = "%s has %s, which most parties lack; it can use {ignore}"
			problems = append(problems, fmt.Sprintf(party.Params.Text(format), who, frame.QuoteNames(extra)))
		}
	}
	return problems
}
