package training

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/private"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// A record tells a site's auditors what a run did, and what left the site.
type record struct {
	Format       int               `json:"format"`
	Version      string            `json:"fedcomm_version"`
	Command      string            `json:"command"`
	Started      time.Time         `json:"started"`
	Communicator string            `json:"communicator"`
	Facts        map[string]string `json:"communicator_facts"` // such as the roster's fingerprint
	Parties      []string          `json:"parties"`
	Rank         int               `json:"rank"`
	Flags        map[string]string `json:"flags"`
	Files        []recordedFile    `json:"files"`
	Renamed      map[string]string `json:"renamed_columns,omitempty"`
	Warnings     []string          `json:"warnings,omitempty"`
	Failure      string            `json:"failure,omitempty"`
	Privacy      *spending         `json:"privacy,omitempty"`
	Model        struct {
		Path      string          `json:"path"`
		SHA256    string          `json:"sha256"`
		Objective model.Objective `json:"objective"`
		Trees     int             `json:"trees"`
	} `json:"model,omitzero"`
	Rounds struct {
		Resumed int `json:"from_checkpoint"`
		Run     int `json:"run"`
		Kept    int `json:"kept"`
	} `json:"rounds,omitzero"`
	Metrics map[string]metric.Report `json:"global_metrics,omitempty"`
	Search  *crossval.Result         `json:"cross_validation,omitempty"`
	Seconds map[string]float64       `json:"seconds"`
	Sent    []disclosure             `json:"sent"`
	PerTree map[string]float64       `json:"sent_per_tree,omitempty"`
}

type recordedFile struct {
	Path    string   `json:"path"`
	Rows    *int     `json:"rows,omitempty"` // nil for a private run
	Skipped []string `json:"columns_not_read,omitempty"`
}

// A disclosure is one kind of data that leaves a site.
type disclosure struct {
	Kind    string `json:"kind"`
	Summed  bool   `json:"summed"` // false if the other parties see it as it is
	Content string `json:"content"`
	aggregate.Amount
}

func (t Training) disclosures(traffic aggregate.Traffic) (all []disclosure) {
	for what, d := range aggregate.Disclosures {
		if t.Private() {
			d.Content = private.Disclosures[aggregate.Disclosure(what)]
		}
		all = append(all, disclosure{d.Kind, aggregate.Disclosure(what) != aggregate.Names, t.Text(d.Content), traffic[what]})
	}
	return all
}

func (t Training) record(comm *communicator.Comm, read rows, result *job.Result, traffic aggregate.Traffic) *record {
	info, data := comm.Info(), read.data
	r := &record{
		Format: 1, Version: t.Version, Command: t.task().command(), Started: t.started.UTC().Truncate(time.Second),
		Communicator: info.Name, Facts: info.Facts, Rank: comm.Rank(), Flags: result.Params.Values(),
		Files: []recordedFile{t.recorded(t.Data, data.train)}, Seconds: map[string]float64{},
	}
	for what, d := range t.disclosures(traffic) {
		// Every record has the kinds of training, and the rest only if the run had them.
		if aggregate.Disclosure(what) <= aggregate.Metrics || d.Calls > 0 {
			r.Sent = append(r.Sent, d)
		}
	}
	for rank := range comm.Size() {
		r.Parties = append(r.Parties, comm.Describe(rank))
	}
	if t.Private() {
		r.Flags = result.Params.PrivateValues()
	} else {
		r.Seconds["read"] = read.took.Seconds()
		maps.DeleteFunc(r.Flags, func(name, _ string) bool { return name == "epsilon" || name == "delta" || name == "colluders" })
	}
	if t.spent.Total.Runs > 0 {
		r.Privacy = t.spent
	}
	if _, describes := t.Task.(Description); describes {
		maps.DeleteFunc(r.Flags, func(name, _ string) bool { return !slices.Contains(DescribeParameters, name) })
	}
	maps.Copy(r.Flags, t.task().flags())
	r.Flags["categorical"], r.Flags["ignore"] = strings.Join(t.Categorical, ","), strings.Join(t.Ignore, ",")
	r.Renamed = t.Rename
	if data.valid != nil {
		r.Files = append(r.Files, t.recorded(t.Valid, data.valid))
	}
	return r
}

// recorded leaves the number of rows out of a private run's record, which lies beside the model and may be passed on with it.
func (t Training) recorded(path string, table *datafile.Table) recordedFile {
	file := recordedFile{Path: path, Skipped: table.Skipped}
	if !t.Private() {
		file.Rows = &table.Rows
	}
	return file
}

func (r *record) addResult(path string, result *job.Result, traffic aggregate.Traffic) {
	r.Search = result.Search
	trained := result.Trained
	if trained == nil {
		return
	}
	r.Seconds["boosting"] = trained.Boosting.Seconds()
	if r.Privacy == nil {
		r.Seconds["setup"] = trained.Setup.Seconds()
		r.Metrics = map[string]metric.Report{"train": trained.Final.Train}
	}
	if trained.Final.Valid.Rows > 0 {
		r.Metrics["valid"] = trained.Final.Valid
	}
	r.Model.Path, r.Model.SHA256 = path, fmt.Sprintf("%x", sha256.Sum256(trained.File))
	r.Model.Objective, r.Model.Trees = trained.Model.Objective, len(trained.Model.Trees)
	r.Rounds.Resumed = trained.Resumed
	r.Rounds.Run = trained.RoundsRun
	r.Rounds.Kept = trained.Final.Rounds
	trees := float64(trained.RoundsRun * trained.Model.Outputs())
	if trees > 0 && r.Search == nil && r.Privacy == nil {
		sent := traffic[aggregate.Histograms]
		r.PerTree = map[string]float64{"calls": float64(sent.Calls) / trees, "bytes": float64(sent.Bytes) / trees, "round_trips": float64(sent.Trips) / trees}
	}
}

func (r *record) encode() ([]byte, error) {
	content, err := json.MarshalIndent(r, "", "  ")
	return append(content, '\n'), err
}
