package schema

import (
	"context"
	"fmt"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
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
			const format = "%s lacks %s, but has %s; it can rename a column that is the same thing, and otherwise add an empty column or use {ignore}"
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

// agreeCategories sets each categorical feature's categories to the sorted union of the parties'.
func (party *Party) agreeCategories(ctx context.Context) error {
	mine := map[string][]string{}
	for _, f := range party.agreed.Model.Features {
		if f.Categorical {
			mine[f.Name] = party.Train.Column(f.Name).Words
		}
	}
	if len(mine) == 0 {
		return nil
	}
	all, err := aggregate.Announce(ctx, party.Aggregator, mine)
	if err != nil {
		return err
	}
	for i := range party.agreed.Model.Features {
		f := &party.agreed.Model.Features[i]
		if !f.Categorical {
			continue
		}
		f.Categories = []string{}
		for _, theirs := range all {
			f.Categories = append(f.Categories, theirs[f.Name]...)
		}
		f.Categories = sortNames(f.Categories)
		if len(f.Categories) > model.MaxNames {
			return party.Params.Errorf("column %q has %d categories over all parties, and the limit is %d; merge the rare ones, or leave the column out with {ignore}",
				f.Name, len(f.Categories), model.MaxNames)
		}
		if alike := lookAlikes(f.Categories); alike != nil {
			party.Note(fmt.Sprintf("warning: in column %q, %s count as different categories", f.Name, frame.QuoteNames(alike)))
		}
	}
	return nil
}
