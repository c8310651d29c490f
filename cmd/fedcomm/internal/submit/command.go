package submit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// Command is one of fedcomm's own, as the submitter gave it.
type Command struct {
	Executable, Name string
	Args             []string     // after the name, without settings
	Given            invite.Flags // every flag among those
	// Parse returns what the command would do with these arguments.
	Parse func(args []string) (training.Training, error)
}

func (c Command) flag(name string) string { return append(c.Given[name], "")[0] }

// Run runs the command here, and at each site on its data set of that name.
func (c Command) Run(ctx context.Context, o Options, dataset string) error {
	if err := c.checkPaths(); err != nil {
		return err
	}
	s, err := begin(ctx, o, true)
	if err != nil {
		return err
	}
	defer s.end()
	s.job.Command, s.job.Dataset = c.Name, dataset
	s.command = slices.Concat([]string{c.Executable, c.Name}, c.Args)
	s.job.Flags, err = c.shared()
	if err != nil {
		return err
	}
	if err := s.listAll(ctx, briefly); err != nil {
		return err
	}
	if err := c.complete(s); err != nil {
		return err
	}
	var own training.Files
	own, s.mistake = c.try(ctx, s)
	c.countParties(s, own)
	return s.run(ctx)
}

// shared returns the flags that travel. A file's digest goes in place of its path.
func (c Command) shared() (invite.Flags, error) {
	flags := invite.Flags{}
	for name, values := range c.Given {
		kind := invite.KindOf(c.Name, name)
		switch {
		case kind == invite.Local || c.flag(name) == "" || kind == invite.Switch && values[0] == "false":
		case kind == invite.Output:
			flags[name] = []string{"true"}
		case name == "schema":
			schema, err := training.LoadSchema(values[0])
			if err != nil {
				return nil, err
			}
			flags[name] = []string{schema.Digest()}
		case kind == invite.Digest:
			digest, err := invite.FileDigest(values[0])
			if err != nil {
				return nil, fmt.Errorf("cannot read --%s: %w; check the path", name, err)
			}
			flags[name] = []string{digest}
		default:
			flags[name] = values
		}
	}
	return flags, nil
}

// countParties says in the job who brings rows. Validation rows stay out where too few parties have any to hide them.
func (c Command) countParties(s *submission, own training.Files) {
	rows := own.Rows >= invite.EnoughRows
	if s.job.Private() || s.mistake != nil { // the answer travels, so in a private run it must not depend on the rows
		rows = c.flag("data") != ""
	}
	s.job.WithRows = s.those(rows, func(site *site) bool { return site.offer.Datasets[s.job.Dataset].Rows })
	if c.Name != "train" || s.job.Private() {
		return
	}
	valid := own.ValidRows >= invite.EnoughRows
	has := func(site *site) bool { return site.offer.Datasets[s.job.Dataset].Validation }
	offered := s.those(valid, has)
	using := offered
	for range s.sites { // each site that drops out may take another below its floor
		using = s.those(valid, func(site *site) bool { return has(site) && site.offer.MinParties <= len(using) })
	}
	s.job.WithValidation = using
	if left := slices.DeleteFunc(offered, func(name string) bool { return slices.Contains(using, name) }); len(left) > 0 {
		s.say("warning: the validation rows of %s are left out, since too few parties have any to hide them (rule min_parties)", roster.ListNames(left))
	}
}

// complete fills in what the submitter has left to the sites' offers.
func (c Command) complete(s *submission) error {
	first := s.sites[0].offer.Datasets[s.job.Dataset]
	// The submitter's own identifiers are nothing to the sites.
	ignore := slices.DeleteFunc(slices.Clone(s.job.Flags["ignore"]), func(name string) bool { return !s.offered(name) })
	delete(s.job.Flags, "ignore")
	if len(ignore) > 0 {
		s.job.Flags["ignore"] = ignore
	}
	if s.job.Checkpoints() && c.flag("checkpoint") == "" {
		s.command = append(s.command, "--checkpoint="+filepath.Join(s.scratch, "checkpoints"))
	}
	if c.flag("schema") == "" && first.Schema != nil {
		s.job.Flags["schema"] = []string{first.Schema.Digest()}
		if err := s.addFile("schema", "schema.toml", training.SchemaText(first.Schema)); err != nil {
			return err
		}
	}
	if c.flag("data") != "" {
		return nil
	}
	columns := slices.Clone(first.Columns)
	if group := c.flag("group"); group != "" && frame.Find(columns, group) < 0 {
		columns = append(columns, group)
	}
	for i, name := range columns {
		columns[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return s.addFile("data", training.NoRowsFile, []byte(strings.Join(columns, ",")+"\n"))
}

// offered reports whether any site offers a column in the job's data set.
func (s *submission) offered(column string) bool {
	return slices.ContainsFunc(s.sites, func(site *site) bool {
		return frame.Find(site.offer.Datasets[s.job.Dataset].Columns, column) >= 0
	})
}

// addFile gives this party's command a file that it would otherwise lack.
func (s *submission) addFile(flag, name string, content []byte) error {
	path := filepath.Join(s.scratch, name)
	s.command = append(s.command, "--"+flag+"="+path)
	return os.WriteFile(path, content, 0o600)
}
