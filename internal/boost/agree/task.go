package agree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// A Task is what a party has come to do. The zero Task is training.
type Task struct {
	Command string            `json:"command,omitempty"`
	Flags   map[string]string `json:"flags,omitempty"` // the command's own, which all parties must share
	// Report asks for the sums that a report needs. Every other party must ask too, or allow them.
	Report       bool `json:"report,omitempty"`
	AllowsReport bool `json:"allows_report,omitempty"`
	// Classifies is set if the party has no use for a model of a quantity.
	Classifies bool `json:"classifies,omitempty"`
}

func (party *Party) agreeTask(all []hello) error {
	commands := party.differences(all, func(h hello) string { return cmp.Or(h.Task.Command, "train") })
	if commands != "" {
		return fmt.Errorf("all parties must run the same command, but it is %s", commands)
	}
	var problems []string
	for _, name := range slices.Sorted(maps.Keys(party.Task.Flags)) {
		values := party.differences(all, func(h hello) string { return h.Task.Flags[name] })
		if values != "" {
			problems = append(problems, party.Params.Name(name)+" is "+values)
		}
	}
	if err := refusal(problems); err != nil {
		return err
	}
	return party.agreeReport(all)
}

func ranksWhere(all []hello, holds func(Task) bool) (ranks []int) {
	for rank, h := range all {
		if holds(h.Task) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// agreeReport keeps one party's report from drawing sums out of another that has not agreed to them.
func (party *Party) agreeReport(all []hello) error {
	asking := ranksWhere(all, func(t Task) bool { return t.Report })
	unwilling := ranksWhere(all, func(t Task) bool { return !t.Report && !t.AllowsReport })
	if asking != nil && unwilling != nil {
		return fmt.Errorf("--report at %s needs more sums than training does, and they are not allowed at %s; "+
			"give --report or --allow-report there (in Python, allow_report=True), or leave the report out", party.describe(asking), party.describe(unwilling))
	}
	party.agreed.Report = asking != nil
	return nil
}

// refuseQuantity follows the choice of the objective.
func (party *Party) refuseQuantity(all []hello) error {
	classifying := ranksWhere(all, func(t Task) bool { return t.Classifies })
	if classifying == nil || !party.agreed.Model.Objective.Quantity() {
		return nil
	}
	return party.Params.Errorf("a Classifier at %s needs classes, but another party asks for regression, or the labels are so many numbers that they were taken "+
		"for a quantity; use a Regressor there, or give every party the {objective} binary or multiclass", party.describe(classifying))
}

// AgreeColumns is [Party.Agree] for rows that have no label. It returns the columns, with their categories.
func (party *Party) AgreeColumns(ctx context.Context) ([]model.Feature, error) {
	party.agreed.Model = new(model.Model)
	if _, err := party.agreeFeatures(ctx); err != nil {
		return nil, err
	}
	rows := int64(party.Train.Rows)
	holders := int64(exactmath.Bit(rows > 0))
	err := party.Aggregator.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		p.Unsigned(&rows, 48)
		p.Unsigned(&holders, 48)
	})
	switch {
	case err != nil:
		return nil, err
	case rows == 0:
		return nil, party.Params.Errorf("there are no rows; one party or more must have some in {data}")
	case rows > frame.MaxRows:
		return nil, fmt.Errorf("the parties have %d rows, and the limit is %d; use a sample of them", rows, frame.MaxRows)
	}
	party.warnOfFewHolders(holders, "rows")
	party.agreed.TrainRows = rows
	party.agreed.Params = party.Params.Or(params.ForRows(rows))
	err = party.agreeCategories(ctx)
	return party.agreed.Model.Features, err
}

// warnOfFewHolders takes the number of parties that have a kind of rows.
func (party *Party) warnOfFewHolders(holders int64, kind string) {
	agg := party.Aggregator
	switch {
	case !agg.Masked() || holders == int64(agg.Parties()): // the communicator itself warns of a group of two
	case holders == 1:
		party.Warn("only one party has " + kind + ", so every sum of them shows its own values to the others; they stay hidden from the hub")
	case holders == 2:
		party.Warn("only two parties have " + kind + ", so each can work out the other's values by taking its own from a sum; they stay hidden from the hub")
	}
}
