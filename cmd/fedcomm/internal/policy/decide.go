package policy

import (
	"maps"
	"slices"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// Site is what the rules need to know besides the policy.
type Site struct {
	Name   string
	Roster []string // all parties' names
	// Profile returns nil for a data set that cannot be read.
	Profile func(dataset string) *Profile
	// Model returns the data set's model that has this SHA-256, and its path, or nil.
	Model func(dataset, digest string) (*model.Model, string)
	// Fits returns an error unless a private run fits a ledger's budget.
	Fits func(l ledger.Ledger, epsilon, delta float64) error
}

// A Plan gives the command line of a job that is allowed. Its files go in folder.
type Plan func(folder string) []string

// CheckSubmitter refuses a party that may ask for nothing.
func (p *Policy) CheckSubmitter(name string) *invite.Refusal {
	if !p.Lists(name) {
		return invite.Refuse("submitters", "%s may not submit here; ask the site to list it", name)
	}
	return nil
}

// Decide applies every rule but those on the number of runs, which need the site's log.
// The plan of a command has the arguments of fedcomm, and that of a program its whole command.
func (p *Policy) Decide(job invite.Job, site Site) (Plan, *invite.Refusal) {
	if refusal := p.CheckSubmitter(job.Submitter); refusal != nil {
		return nil, refusal
	}
	absent := slices.DeleteFunc(slices.Clone(site.Roster), func(name string) bool {
		return name == job.Submitter || slices.Contains(job.Parties, name)
	})
	if len(absent) > 0 && !p.AllowSubsets {
		return nil, invite.Refuse("allow_subsets", "the job leaves out %s, and runs with and without a party show that party's sums; invite the whole roster", roster.ListNames(absent))
	}
	if job.Program != "" {
		return p.decideProgram(job)
	}
	d, offered := p.Datasets[job.Dataset]
	switch {
	case !offered:
		return nil, invite.Refuse("datasets", "it offers no data set %.70q; it offers %s", job.Dataset, listed(slices.Sorted(maps.Keys(p.Datasets))))
	case !slices.Contains(p.Commands, job.Command):
		return nil, invite.Refuse("commands", "it does not run %.40q; it runs %s", job.Command, listed(p.Commands))
	case job.Flags["report"] != nil && !job.Private() && !slices.Contains(p.Commands, "describe"):
		return nil, invite.Refuse("commands", "a report describes the cohort, and it does not run describe; leave out --report")
	case !job.Private() && !d.AllowExactSums:
		return nil, invite.Refuse("allow_exact_sums", "%s is offered only with differential privacy; give --epsilon", job.Dataset)
	}
	profile := site.Profile(job.Dataset)
	if profile == nil {
		return nil, invite.Refuse("datasets", "the files of %s cannot be read; ask the site to run `fedcomm agent --check`", job.Dataset)
	}
	r := &review{policy: p, dataset: d, profile: profile, job: job, site: site, flags: invite.Flags{}, params: params.Defaults()}
	for _, step := range []func() *invite.Refusal{r.checkParties, r.checkFlags, r.checkFloors, r.checkUses, r.checkPrivacy} {
		if refusal := step(); refusal != nil {
			return nil, refusal
		}
	}
	return r.arguments, nil
}

func (p *Policy) decideProgram(job invite.Job) (Plan, *invite.Refusal) {
	program, offered := p.Programs[job.Program]
	if !offered {
		return nil, invite.Refuse("programs", "it offers no program %.70q; it offers %s", job.Program, listed(slices.Sorted(maps.Keys(p.Programs))))
	}
	if len(job.Parties) < p.MinParties {
		return nil, invite.Refuse("min_parties", "the job has %d parties, and it needs %d; invite more", len(job.Parties), p.MinParties)
	}
	names, err := invite.ParameterNames(job.Parameters)
	if err != nil {
		return nil, invite.Refuse("parameters", "%v", err)
	}
	for _, name := range names {
		if program.Parameters != nil && !slices.Contains(program.Parameters, name) {
			return nil, invite.Refuse("parameters", "%s takes no parameter %.70q; it takes %s", job.Program, name, listed(program.Parameters))
		}
	}
	return func(string) []string { return program.Command }, nil
}

// A review takes a command through the rules.
type review struct {
	policy  *Policy
	dataset Dataset
	profile *Profile
	job     invite.Job
	site    Site

	flags   invite.Flags         // those that have passed, in the site's own spelling
	numbers map[string][]float64 // every value that each numeric flag takes, in the grid too
	params  params.Params        // as the job will have them
}

// checkParties counts only the parties whose rows hide this site's in a sum. The
// lists can be trusted: each site checks its own entry, and all must have the same job.
func (r *review) checkParties() *invite.Refusal {
	job, offer, least := r.job, r.dataset.Offer(r.profile), r.policy.MinParties
	counted, validates := slices.Contains(job.WithRows, r.site.Name), slices.Contains(job.WithValidation, r.site.Name)
	switch {
	case counted && !offer.Rows || validates && (!offer.Validation || job.Command != "train"):
		return invite.Refuse("min_parties", "the job counts on rows that this site does not have; submit it again")
	case len(job.WithRows) < least:
		return invite.Refuse("min_parties", "only %d of the job's parties have %d rows or more, and it needs %d, so that no party can work out another's sums; invite more",
			len(job.WithRows), invite.EnoughRows, least)
	case validates && len(job.WithValidation) < least:
		return invite.Refuse("min_parties", "only %d of the job's parties have validation rows, and it needs %d to use its own", len(job.WithValidation), least)
	}
	return nil
}

func listed(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return roster.ListNames(names)
}
