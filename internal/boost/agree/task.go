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
	// Report asks for the sums that a report needs. All parties take part if one asks.
	Report bool `json:"report,omitempty"`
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
	party.agreed.Report = slices.ContainsFunc(all, func(h hello) bool { return h.Task.Report })
	return refusal(problems)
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
	party.warnOfFewHolders(holders)
	party.agreed.TrainRows = rows
	party.agreed.Params = party.Params.Or(params.ForRows(rows))
	err = party.agreeCategories(ctx)
	return party.agreed.Model.Features, err
}

// warnOfFewHolders takes the number of parties that have rows.
func (party *Party) warnOfFewHolders(holders int64) {
	agg := party.Aggregator
	switch {
	case !agg.Masked() || holders == int64(agg.Parties()): // the communicator itself warns of a group of two
	case holders == 1:
		party.Warn("only one party has rows, so every sum shows its own values to the others; they stay hidden from the hub")
	case holders == 2:
		party.Warn("only two parties have rows, so each can work out the other's values by taking its own from a sum; they stay hidden from the hub")
	}
}
