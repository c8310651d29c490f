package agree

import (
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// infersClasses reports whether it is left to the labels to say how many classes there are.
func (party *Party) infersClasses() bool {
	return party.Params.Objective == "" && party.earlier == nil
}

// refuseIdentifiers keeps a column of names, given as the label by mistake, from being announced.
// Only this party's own checkpoint shows that they have been announced before.
func (party *Party) refuseIdentifiers(label *frame.Column) error {
	if party.Params.Objective != "" || party.Earlier != nil || label.Kind != frame.Text {
		return nil
	}
	own := rowsByName(label)
	if !sketchOf(own).identifies(own) {
		return nil
	}
	return party.Aggregator.Fail(&frame.Error{Source: party.Train.Source, Column: label.Name, Problem: party.Params.Text(
		"looks like an identifier, since most of its labels have one or two rows; check {label}, or if they are classes, give {objective}")})
}

const unlikeLabelsRemedy = "spell the classes alike, or if they are all different classes, give {objective}"

// checkSharedNames refuses parties whose announced classes fall into groups with none in common.
func (party *Party) checkSharedNames(all [][]string) error {
	if !party.infersClasses() {
		return nil
	}
	first := slices.IndexFunc(all, func(names []string) bool { return len(names) > 0 })
	if first < 0 {
		return nil
	}
	reached := map[string]bool{frame.Key(all[first][0]): true}
	shares := func(names []string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return reached[frame.Key(name)] })
	}
	for before := 0; before < len(reached); {
		before = len(reached)
		for _, names := range all {
			if !shares(names) {
				continue
			}
			for _, name := range names {
				reached[frame.Key(name)] = true
			}
		}
	}
	for rank, names := range all {
		if len(names) > 0 && !shares(names) {
			return party.Params.Errorf("the labels share no class: %s has %s, and %s has %s; "+unlikeLabelsRemedy,
				party.Aggregator.Describe(first), frame.QuoteNames(all[first]), party.Aggregator.Describe(rank), frame.QuoteNames(names))
		}
	}
	mine := party.Aggregator.Rank()
	party.warnOfOwnClasses(all[mine], slices.Concat(slices.Delete(slices.Clone(all), mine, mine+1)...))
	return nil
}

// checkSharedNumbers does the same for classes that were only counted. A party can tell only its own from the rest.
func (party *Party) checkSharedNumbers(own, all labelCounts) error {
	if !party.infersClasses() {
		return nil
	}
	for i, n := range own.whole {
		all.whole[i] -= n
	}
	mine, others := own.wholeNames(), all.wholeNames()
	if mine != nil && others != nil && len(without(mine, others)) == len(mine) {
		return party.Aggregator.Fail(&frame.Error{Source: party.Train.Source, Column: party.Params.Label,
			Problem: party.Params.Text("the labels share no class with the other parties'; " + unlikeLabelsRemedy),
			Detail:  fmt.Sprintf("this party has %s, and the others have %s", frame.QuoteNames(mine), frame.QuoteNames(others))})
	}
	party.warnOfOwnClasses(mine, others)
	return nil
}

// warnOfOwnClasses catches a party that codes the classes as 1 and 2, where the others have 0 and 1.
func (party *Party) warnOfOwnClasses(mine, others []string) {
	onlyHere, notHere := without(mine, others), without(others, mine)
	if len(onlyHere) > 0 && len(notHere) > 0 {
		party.Warn(fmt.Sprintf("only this party has the labels %s, and it has none of %s; check that all parties code the classes alike",
			frame.QuoteNames(onlyHere), frame.QuoteNames(sortNames(notHere))))
	}
}

func without(names, others []string) []string {
	keys := map[string]bool{}
	for _, name := range others {
		keys[frame.Key(name)] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return keys[frame.Key(name)] })
}
