package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/child"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// An explanation is written as headings, each with sentences under it.
type explanation struct{ strings.Builder }

func (e *explanation) heading(format string, args ...any) {
	fmt.Fprintf(e, "\n%s\n", terminal.Printable(fmt.Sprintf(format, args...)))
}

func (e *explanation) say(format string, args ...any) {
	fmt.Fprintf(e, "  %s\n", terminal.Printable(fmt.Sprintf(format, args...)))
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func all(names []string) string { return english.WordSeries(names, "and") }

// Explain says in plain words what the policy lets others do at a site. It needs every data set's profile.
func (p *Policy) Explain(site string, profiles map[string]*Profile) string {
	e := new(explanation)
	e.heading("Who may ask")
	e.say("%s may start jobs at %s, with nobody here being asked. Every other party is refused.", all(p.Submitters), site)
	for _, name := range slices.Sorted(maps.Keys(p.Datasets)) {
		p.explainDataset(e, name, profiles[name])
	}
	for _, name := range slices.Sorted(maps.Keys(p.Programs)) {
		program := p.Programs[name]
		e.heading("Program %s", name)
		e.say("It runs %q in %s, and can read all that the agent's user can.", program.Command, p.Dir)
		e.say("The submitter gives it a JSON file with %s.", either(program.Parameters == nil, "any parameters", "these parameters at most: "+listed(program.Parameters)))
		e.say("What it sends is up to the program: the rules on data sets, leaves and categories do not reach inside it.")
	}
	p.explainJobs(e)
	e.heading("What is kept")
	e.say("Each job gets a folder in %s. Every request and decision is added to agent.log there.", p.Path(p.Results))
	return strings.TrimPrefix(e.String(), "\n")
}

func (p *Policy) explainDataset(e *explanation, name string, profile *Profile) {
	d := p.Datasets[name]
	e.heading("Data set %s", name)
	e.say("It is the %d rows of %s%s.", profile.Rows, d.Path, either(d.Valid == "", "", fmt.Sprintf(", and %d for validation in %s", profile.ValidRows, d.Valid)))
	if d.AllowExactSums {
		e.say("Exact sums over all parties' rows reach every party. They and the models can show single rows, so treat them as personal data.")
	} else {
		e.say("Only sums with noise leave, until all runs together have spent an epsilon of %g. Spending is kept in %s.", d.EpsilonBudget, p.LedgerFile(name))
	}
	e.say("Submitters see the names of these columns, and may use them: %s.", all(profile.names()))
	if len(d.Ignore) > 0 {
		e.say("These are never read: %s.", all(d.Ignore))
	}
	if profile.Withheld != nil {
		e.say("These are kept back, since they %s: %s.", either(d.Schema == "", "look like names or identifiers", "are not in the schema"), all(profile.Withheld))
		if d.Schema != "" && d.Labels == nil {
			e.say("Warning: if the study's label is among those, no job can train on it. List it under labels.")
		}
	}
	if d.Group != "" {
		e.say("%s is read only to keep rows together in a fold.", d.Group)
	}
	switch {
	case !d.AllowExactSums:
		e.say("The label may be: %s. Any other must be listed under labels.", listed(d.privateLabels(profile)))
	case d.Labels != nil:
		e.say("The label may be: %s. The other parties see the names of all its classes.", listed(d.Labels))
	default:
		e.say("Any of them may be the label, unless that would name values that few rows have.")
	}
	if d.Weights != nil {
		e.say("The weight may be: %s.", listed(d.Weights))
	}
	for _, c := range profile.Columns {
		switch {
		case c.Identifier:
			e.say("Warning: nearly every row has its own value of %s. If it is an identifier, add it to ignore.", c.Name)
		case c.Text && d.AllowExactSums:
			e.say("%s holds words. The other parties may see those that %d rows or more have, over all parties.", c.Name, p.MinCategoryRows)
		}
	}
}

func (p *Policy) explainJobs(e *explanation) {
	e.heading("What a job must be like")
	e.say("On a data set it may run %s, with %s. No path, file or code is taken from a submitter.",
		listed(p.Commands), either(p.Flags == nil, "any flag that parties must share", "these flags at most: "+listed(p.Flags)))
	e.say("%s", either(slices.Contains(p.Commands, "describe"),
		"It may make a report, which also sums a description of the cohort and the curves of the model's performance.", "With exact sums, it may not make a report."))
	e.say("Its sums are masked, so the hub sees no value.")
	e.say("At least %d of its parties have %d rows or more.%s", p.MinParties, invite.EnoughRows,
		either(p.MinParties < 3, " Warning: with fewer than 3, another party can work out this site's own sums.", ""))
	e.say("%s", either(p.AllowSubsets,
		"It may leave out parties of the roster. Warning: runs with and without this site show its own sums.", "The whole roster takes part."))
	e.say("%s", either(p.AllowLeaveSiteOut,
		"It may validate on one site at a time. Warning: that shows this site's own sums.", "It may not validate on one site at a time."))
	e.say("With exact sums, a leaf has at least %d rows, a named category %d, and cross-validation at most %d folds.", p.MinLeafRows, p.MinCategoryRows, p.MaxFolds)
	e.say("A round of training learns from at least %.3g%% of the rows.", 100*p.MinSubsample)
	e.say("With noise, a run's epsilon is at most %g and its delta %g, and the guarantee holds against %s or more.",
		p.MaxEpsilon, p.MaxDelta, english.Plural(p.MinColluders, "colluding party", "colluding parties"))
	e.heading("Limits")
	e.say("At most %s in any 24 hours, and %d at a time.", english.Plural(p.MaxRunsPerDay, "job", ""), p.MaxJobs)
	e.say("Each may run for %v with %s of memory%s.", p.MaxTime, memory.Size(p.MaxMemory.Bytes), either(child.LimitsMemory, "", ", but this system cannot limit memory"))
	e.say("An interrupted job may resume %s. A private run or a program never does.", english.Plural(p.MaxResumes, "time", ""))
}
