package training

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// A record tells a site's auditors what a run did, and what left the site.
type record struct {
	Format       int               `json:"format"`
	Version      string            `json:"fedcomm_version"`
	Started      time.Time         `json:"started"`
	Communicator string            `json:"communicator"`
	Facts        map[string]string `json:"communicator_facts"` // such as the roster's fingerprint
	Parties      []string          `json:"parties"`
	Rank         int               `json:"rank"`
	Flags        map[string]string `json:"flags"`
	Files        []recordedFile    `json:"files"`
	Failure      string            `json:"failure,omitempty"`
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
	Metrics map[string]boost.Metrics `json:"global_metrics,omitempty"`
	Seconds map[string]float64       `json:"seconds"`
	Sent    []disclosure             `json:"sent"`
	PerTree map[string]float64       `json:"sent_per_tree,omitempty"`
}

type recordedFile struct {
	Path    string   `json:"path"`
	Rows    int      `json:"rows"`
	Skipped []string `json:"columns_not_read,omitempty"`
}

// A disclosure is one kind of data that leaves a site.
type disclosure struct {
	Kind    string `json:"kind"`
	Summed  bool   `json:"summed"` // false if the other parties see it as it is
	Content string `json:"content"`
	boost.Amount
}

func disclosures(t boost.Traffic) []disclosure {
	return []disclosure{
		{"names", false, "the training flags, the names of the features, of classes that are not small whole numbers " +
			"and of categories, the checkpoint's round and the model's hash", t.Names},
		{"counts", true, "rows by class, by range of each feature and by size of weight and gradient; " +
			"totals of weights and labels; with --checkpoint, a checksum of the rows", t.Counts},
		{"histograms", true, "gradients and hessians (and with --min-leaf-rows, rows) by tree node, feature and bin; " +
			"each round's loss, correct predictions and sizes of gradients", t.Histograms},
		{"metrics", true, "loss, correct predictions, and rows by class and predicted score", t.Metrics},
	}
}

func (t Training) record(comm *communicator.Comm, data *boost.Data, traffic boost.Traffic, started time.Time, read time.Duration) *record {
	info := comm.Info()
	r := &record{
		Format: 1, Version: t.Version, Started: started.UTC().Truncate(time.Second),
		Communicator: info.Name, Facts: info.Facts, Rank: comm.Rank(), Flags: t.Flags(),
		Files:   []recordedFile{{t.Data, data.Train.Rows, data.Train.Skipped}},
		Seconds: map[string]float64{"read": read.Seconds()},
		Sent:    disclosures(traffic),
	}
	for rank := range comm.Size() {
		r.Parties = append(r.Parties, comm.Describe(rank))
	}
	r.Flags["categorical"], r.Flags["ignore"] = strings.Join(t.Categorical, ","), strings.Join(t.Ignore, ",")
	if data.Valid != nil {
		r.Files = append(r.Files, recordedFile{t.Valid, data.Valid.Rows, data.Valid.Skipped})
	}
	return r
}

func (r *record) addResult(path string, result *boost.Result) {
	r.Seconds["setup"], r.Seconds["boosting"] = result.Setup.Seconds(), result.Boosting.Seconds()
	r.Metrics = map[string]boost.Metrics{"train": result.Final.Train}
	if result.Final.Valid.Rows > 0 {
		r.Metrics["valid"] = result.Final.Valid
	}
	r.Model.Path, r.Model.SHA256 = path, fmt.Sprintf("%x", sha256.Sum256(result.File))
	r.Model.Objective, r.Model.Trees = result.Model.Objective, len(result.Model.Trees)
	r.Rounds.Resumed, r.Rounds.Run, r.Rounds.Kept = result.Resumed, result.RoundsRun, result.Final.Number
	if trees := float64(result.RoundsRun * result.Model.Outputs()); trees > 0 {
		sent := result.Traffic.Histograms
		r.PerTree = map[string]float64{"calls": float64(sent.Calls) / trees, "bytes": float64(sent.Bytes) / trees}
	}
}

func (r *record) write(path string) error {
	content, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, append(content, '\n'))
}
