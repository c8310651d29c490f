package policy

import (
	"encoding/csv"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// The names of a job's files, in its folder.
const (
	ModelFile   = "model.json"
	Checkpoints = "checkpoints"
	reportFile  = "report.html"
	recordFile  = "run.record"
)

// arguments is the job's [Plan]. Each value is joined to its flag, so none can pass for a flag or a setting.
func (r *review) arguments(folder string) []string {
	d, job := r.dataset, r.job
	args := []string{job.Command}
	add := func(flag, value string) {
		if value != "" {
			args = append(args, "--"+flag+"="+value)
		}
	}
	add("data", d.Path)
	add("schema", d.Schema)
	add("sheet", d.Sheet)
	add("encoding", d.Encoding)
	add("decimal", d.Decimal)
	add("threads", strconv.Itoa(r.policy.MaxThreads))
	for _, old := range slices.Sorted(maps.Keys(d.Rename)) {
		add("rename", pair(old+"="+d.Rename[old]))
	}
	add("ignore", commaList(r.ignored()))
	if slices.Contains(job.WithValidation, r.site.Name) || job.Private() && job.Command == "train" { // noise then hides them
		add("valid", d.Valid)
	}
	if job.Private() {
		add("ledger", r.policy.LedgerFile(job.Dataset))
	}
	if d.EpsilonBudget > 0 {
		add("budget", strconv.FormatFloat(d.EpsilonBudget, 'g', -1, 64))
	}
	if job.Checkpoints() {
		add("checkpoint", filepath.Join(folder, Checkpoints))
	}
	if job.Command == "train" || r.flags["model"] != nil {
		add("model", filepath.Join(folder, ModelFile))
	}
	if job.Command != "train" {
		add("record", filepath.Join(folder, recordFile))
	}
	if r.flags["report"] != nil {
		add("report", filepath.Join(folder, reportFile))
	}
	for _, name := range slices.Sorted(maps.Keys(r.flags)) {
		switch kind := invite.KindOf(job.Command, name); {
		case kind == invite.Output || name == "ignore" || name == "schema":
		case kind == invite.Columns || kind == invite.Signs:
			add(name, commaList(r.flags[name]))
		default:
			for _, value := range r.flags[name] {
				add(name, value)
			}
		}
	}
	return args
}

// ignored lists the columns that the site keeps back, and those that the submitter does without.
func (r *review) ignored() []string {
	own := slices.DeleteFunc(slices.Clone(r.dataset.unread()), func(name string) bool { return frame.Find(r.flags["group"], name) >= 0 })
	return slices.Concat(own, r.profile.Withheld, r.flags["ignore"])
}

// commaList writes names as a flag that takes a list reads them.
func commaList(names []string) string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{names}) // a Builder cannot fail
	return strings.TrimSuffix(line.String(), "\n")
}

// pair writes OLD=NEW as --rename reads it, which is as a list only if it has a second "=".
func pair(text string) string {
	if strings.Count(text, "=") == 1 {
		return text
	}
	return commaList([]string{text})
}
