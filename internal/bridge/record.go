package bridge

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/version"
)

// A record has those keys of the built-in trainer's run record that are known before a job starts.
type record struct {
	Format       int               `json:"format"`
	Version      string            `json:"fedcomm_version"`
	Command      string            `json:"command"`
	Started      time.Time         `json:"started"`
	Communicator string            `json:"communicator"`
	Facts        map[string]string `json:"communicator_facts"`
	Parties      []string          `json:"parties"`
	Rank         int               `json:"rank"`
	Flags        map[string]string `json:"flags"`
	Sent         []disclosure      `json:"sent"`
}

type disclosure struct {
	Kind    string `json:"kind"`
	Summed  bool   `json:"summed"`
	Content string `json:"content"`
}

// RecordConsent writes a run record in the current folder, before a party of a federation shows the others more than sums.
// The flag is the one that gave the consent. If it cannot write, it aborts the job.
func RecordConsent(comm *communicator.Comm, command, flag, shown string) error {
	info := comm.Info()
	if !info.Isolated || comm.Size() == 1 {
		return nil
	}
	now := time.Now().UTC()
	r := record{
		Format: 1, Version: version.String(), Command: command, Started: now.Truncate(time.Second),
		Communicator: info.Name, Facts: info.Facts, Rank: comm.Rank(),
		Flags: map[string]string{flag: "true"},
		Sent:  []disclosure{{Kind: "own values", Content: shown}},
	}
	for rank := range comm.Size() {
		r.Parties = append(r.Parties, comm.Describe(rank))
	}
	name := fmt.Sprintf("%s-%s.rank-%d.record", command, now.Format("20060102T150405.000000Z"), r.Rank)
	if err := r.write(name); err != nil {
		refusal := communicator.Errorf(communicator.ErrInvalid, comm.Membership().Ranks[r.Rank],
			"%s cannot write the run record of its consent to show more than sums (%v); start it in a folder that it can write to",
			comm.Describe(r.Rank), err)
		comm.Abort(refusal)
		return refusal
	}
	return nil
}

func (r record) write(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	return errors.Join(encoder.Encode(r), file.Sync(), file.Close())
}
