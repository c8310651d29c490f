// Package invite holds what a submitter and an agent say to each other. docs/design/agent-protocol.md describes it.
package invite

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
)

const (
	// EnoughRows is the fewest rows with which a party counts as hiding the others' in a sum.
	EnoughRows = 10
	// MaxParameters is the most bytes of JSON for a program.
	MaxParameters = 256 << 10
	// ParametersFile is the name under which a program finds that JSON.
	ParametersFile = "parameters.json"
	// maxNonce keeps free text out of a site's log.
	maxNonce = 64
)

// Job is what a submitter asks for. It is the same for every site, and no path is part of it.
type Job struct {
	Nonce     string   `json:"nonce"` // tells apart two jobs that ask for the same
	Submitter string   `json:"submitter"`
	Parties   []string `json:"parties"` // in the roster's order, as are the next two
	// WithRows and WithValidation name the parties that bring enough rows of each kind. Each site checks its own entry.
	WithRows       []string `json:"with_rows,omitempty"`
	WithValidation []string `json:"with_validation,omitempty"`

	Command string `json:"command,omitempty"`
	Dataset string `json:"dataset,omitempty"`
	Flags   Flags  `json:"flags,omitempty"`

	Program    string          `json:"program,omitempty"`
	Parameters json.RawMessage `json:"parameters,omitempty"`
}

// ID is a hash of the job. Parties sign it when they join, as part of the job's
// name, so sites that were told different things never train together.
func (j Job) ID() string {
	encoded, _ := json.Marshal(j) // Parameters has been checked
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}

// Private reports whether the job asks for differential privacy.
func (j Job) Private() bool { return j.Flags["epsilon"] != nil }

// Repeatable reports whether running the job again shows nothing new, and spends nothing.
func (j Job) Repeatable() bool { return j.Program == "" && !j.Private() }

// Checkpoints reports whether all parties keep checkpoints.
func (j Job) Checkpoints() bool { return j.Command == "train" && j.Repeatable() }

// Settings returns a party's own settings, changed so that it joins one attempt at the job.
func (j Job) Settings(own settings.Values, attempt int) map[string]string {
	texts := own.Texts()
	delete(texts, settings.Rank)
	delete(texts, settings.WorldSize)
	texts["COMMUNICATOR_JOB"] = j.ID() + "-" + strconv.Itoa(attempt)
	texts["COMMUNICATOR_PARTIES"] = strings.Join(j.Parties, ",")
	if texts[settings.JoinTimeout] == "" {
		texts[settings.JoinTimeout] = "5m" // all start at once, so a party that is absent for longer will not come
	}
	return texts
}

// check refuses a job that no sound submitter sends.
func (j Job) check(r *roster.Roster) error {
	switch {
	case len(j.Nonce) > maxNonce:
		return fmt.Errorf("its nonce is over %d bytes", maxNonce)
	case !ordered(j.Parties, r.Names()) || !ordered(j.WithRows, j.Parties) || !ordered(j.WithValidation, j.Parties):
		return errors.New("its lists of parties do not follow the roster")
	case j.Program == "" && (j.Parameters != nil || !slices.Contains(j.Parties, j.Submitter)):
		return errors.New("it asks for a command, but has a program's parameters or leaves out its submitter")
	case j.Program == "":
		return nil
	case j.Command != "" || j.Dataset != "" || j.Flags != nil:
		return errors.New("it asks for both a program and a command")
	}
	_, err := ParameterNames(j.Parameters)
	return err
}

// ordered reports whether some holds only names of all, in that order and once each.
func ordered(some, all []string) bool {
	for _, name := range some {
		i := slices.Index(all, name)
		if i < 0 {
			return false
		}
		all = all[i+1:]
	}
	return true
}

// ParameterNames checks a program's parameters, and returns their names.
func ParameterNames(parameters []byte) (names []string, err error) {
	if len(parameters) > MaxParameters {
		return nil, fmt.Errorf("the parameters are over %d KiB", MaxParameters>>10)
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(parameters, &object) != nil || object == nil {
		return nil, errors.New(`the parameters are not one JSON object, such as {"rounds": 50}`)
	}
	for name := range object {
		names = append(names, name)
	}
	slices.Sort(names)
	return names, nil
}

// Identity loads a party's place in the whole roster, and the hub's address, from its settings.
func Identity(values settings.Values) (roster.Identity, string, error) {
	texts := values.Texts()
	delete(texts, "COMMUNICATOR_PARTIES")
	switch {
	case texts[settings.Type] != "federated":
		return roster.Identity{}, "", errors.New("agents work only in a federation; set COMMUNICATOR=federated, COMMUNICATOR_ROSTER and COMMUNICATOR_KEY")
	case texts["COMMUNICATOR_SECURE_AGGREGATION"] == "off":
		return roster.Identity{}, "", errors.New("submitted jobs always use secure aggregation; remove COMMUNICATOR_SECURE_AGGREGATION")
	}
	return roster.FromSettings(texts, -1, 0)
}

// ProgramVariables tells a program where its parameters are, and where its results go.
func ProgramVariables(parameters, results string) []string {
	return []string{"FEDCOMM_PARAMETERS=" + parameters, "FEDCOMM_RESULTS=" + results}
}
