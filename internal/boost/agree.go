package boost

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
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

// agree checks that all parties are doing the same job, and sets the model's features, in rank 0's order.
func (j *job) agree(ctx context.Context) error {
	mine := hello{Version: protocolVersion, Flags: j.Flags()}
	mine.Flags["checkpoint"] = strconv.FormatBool(j.Checkpoint != "")
	for _, c := range j.data.Features {
		if mine.Features = append(mine.Features, c.Name); c.Kind == datafile.Text {
			mine.Categorical = append(mine.Categorical, datafile.Key(c.Name))
		}
	}
	slices.Sort(mine.Categorical)
	all, err := announce(ctx, &j.link, mine)
	if err != nil {
		return err
	}
	if versions := j.differences(all, func(h hello) string { return strconv.Itoa(h.Version) }); versions != "" {
		return fmt.Errorf("the parties must run the same version of fedcomm; the trainer's protocol is %s", versions)
	}
	problems := j.columnProblems(all)
	for _, flag := range slices.Sorted(maps.Keys(mine.Flags)) {
		if values := j.differences(all, func(h hello) string { return h.Flags[flag] }); values != "" {
			problems = append(problems, fmt.Sprintf("--%s is %s", flag, values))
		}
	}
	for rank, h := range all {
		unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(h.Flags)), func(flag string) bool { _, known := mine.Flags[flag]; return known })
		if len(unknown) > 0 {
			problems = append(problems, fmt.Sprintf("%s has %s among its flags, which this fedcomm lacks, so upgrade fedcomm",
				j.comm.Describe(rank), datafile.QuoteNames(unknown)))
			break
		}
	}
	if values := j.differences(all, func(h hello) string { return strings.Join(h.Categorical, ",") }); values != "" {
		problems = append(problems, "--categorical is "+values)
	}
	if problems != nil {
		return errors.New("all parties must have the same columns and training flags, but:\n  " + strings.Join(problems, "\n  "))
	}

	spelling := spellings{}
	for _, h := range all {
		spelling.add(h.Features)
	}
	for _, name := range all[0].Features {
		key := datafile.Key(name)
		j.model.Features = append(j.model.Features, model.Feature{Name: spelling[key], Categorical: slices.Contains(mine.Categorical, key)})
	}
	j.model.Label = datafile.Key(j.Label)
	return nil
}

// differences says who has which value, or returns "" if all have the same.
func (j *job) differences(all []hello, value func(hello) string) string {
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
		if values[i] = fmt.Sprintf("%.200q at %s", v, j.describe(ranks[v])); v == "" {
			values[i] = "not given at " + j.describe(ranks[v])
		}
	}
	return strings.Join(values, "; ")
}

func (j *job) describe(ranks []int) string {
	const most = 8
	var names []string
	for _, rank := range ranks[:min(len(ranks), most)] {
		names = append(names, j.comm.Describe(rank))
	}
	if len(ranks) > most {
		names = append(names, fmt.Sprintf("%d more", len(ranks)-most))
	}
	return strings.Join(names, ", ")
}

// columnProblems blames the smaller side for each column that only some parties have.
func (j *job) columnProblems(all []hello) []string {
	has, holders := make([]map[string]bool, len(all)), map[string]int{}
	var names []string
	for rank, h := range all {
		has[rank] = map[string]bool{}
		shared := rank == 0
		for _, name := range h.Features {
			key := datafile.Key(name)
			if has[rank][key] { // no file can, and each repeat at rank 0 would take a column of memory at every party
				return []string{fmt.Sprintf("%s names the feature %.80q twice; check that it runs fedcomm train", j.comm.Describe(rank), name)}
			}
			if holders[key]++; holders[key] == 1 {
				names = append(names, name)
			}
			has[rank][key], shared = true, shared || has[0][key]
		}
		if !shared {
			return []string{fmt.Sprintf("%s and %s have no feature in common; vertical splits, in which parties hold different "+
				"columns of the same rows, are not supported", j.comm.Describe(0), j.comm.Describe(rank))}
		}
	}
	var problems []string
	for rank := range all {
		var lacks, extra []string
		for _, name := range names {
			key := datafile.Key(name)
			if common := 2*holders[key] >= len(all); common && !has[rank][key] {
				lacks = append(lacks, name)
			} else if !common && has[rank][key] {
				extra = append(extra, name)
			}
		}
		if lacks != nil && extra != nil {
			problems = append(problems, fmt.Sprintf("%s lacks %s, but has %s; it can rename a column that is the same thing, "+
				"and otherwise add an empty column or use --ignore", j.comm.Describe(rank), datafile.QuoteNames(lacks), datafile.QuoteNames(extra)))
		} else if lacks != nil {
			problems = append(problems, fmt.Sprintf("%s lacks %s; it can add an empty column, or the others can use --ignore",
				j.comm.Describe(rank), datafile.QuoteNames(lacks)))
		} else if extra != nil {
			problems = append(problems, fmt.Sprintf("%s has %s, which most parties lack; it can use --ignore",
				j.comm.Describe(rank), datafile.QuoteNames(extra)))
		}
	}
	return problems
}

// agreeCategories sets each categorical feature's categories to the sorted union of the parties'.
func (j *job) agreeCategories(ctx context.Context) error {
	if len(j.Categorical) == 0 {
		return nil
	}
	mine := map[string][]string{}
	for _, f := range j.model.Features {
		if f.Categorical {
			mine[f.Name] = j.data.Train.Column(f.Name).Words
		}
	}
	all, err := announce(ctx, &j.link, mine)
	if err != nil {
		return err
	}
	for i := range j.model.Features {
		f := &j.model.Features[i]
		if !f.Categorical {
			continue
		}
		f.Categories = []string{}
		for _, theirs := range all {
			f.Categories = append(f.Categories, theirs[f.Name]...)
		}
		if f.Categories = sortNames(f.Categories); len(f.Categories) > model.MaxNames {
			return fmt.Errorf("column %q has %d categories over all parties, and the limit is %d; merge the rare ones, or leave the column out with --ignore",
				f.Name, len(f.Categories), model.MaxNames)
		}
		if alike := lookAlikes(f.Categories); alike != nil {
			j.note("warning: in column %q, %s count as different categories", f.Name, datafile.QuoteNames(alike))
		}
	}
	return nil
}
