package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
)

// Failure names the rank that brought a job down.
type Failure struct {
	Usage   bool // fedcomm's own command was used wrongly
	message string
}

func (f *Failure) Error() string { return f.message }

type ending struct {
	rank   int
	err    error
	report report
}

// report is a rank's own account of its failure. The first rank to exit is often
// only the quickest to hear of another's, so the order of exits is not enough.
type report struct {
	Rank    int // at fault
	Message string
}

const reportVariable = "FEDCOMM_REPORT_ON_DESCRIPTOR_3"

func attachReport(cmd *exec.Cmd) (collect func(*report), err error) {
	file, err := os.CreateTemp("", "fedcomm-report-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that can be written", err)
	}
	cmd.ExtraFiles, cmd.Env = []*os.File{file}, append(cmd.Env, reportVariable+"=1")
	return func(r *report) {
		defer file.Close()
		_ = json.NewDecoder(io.NewSectionReader(file, 0, 1<<20)).Decode(r) // a killed rank leaves none
	}, os.Remove(file.Name())
}

// reporting is set if a launcher awaits this process's report. It is taken out of
// the environment, since to a child of this process descriptor 3 is some other file.
var reporting = os.Getenv(reportVariable) != "" && os.Unsetenv(reportVariable) == nil

// IsRank reports whether this process is one of fedcomm's own commands, started by a [Job].
func IsRank() bool { return reporting }

// Report tells the launcher, if one started this process, why it failed.
func Report(err error) {
	if reporting {
		e := communicator.AsError(err)
		_ = json.NewEncoder(os.NewFile(3, "report")).Encode(report{e.Rank, e.Message}) // the exit status still tells
	}
}

// firstCause picks, from failures in order of exit, the first that blames no other rank.
func firstCause(failed []ending) *Failure {
	own := func(e ending) bool { return e.report.Rank == e.rank || e.report.Rank == communicator.NoRank }
	i := slices.IndexFunc(failed, own)
	if i < 0 {
		e := failed[0]
		return &Failure{message: fmt.Sprintf("rank %d failed first, as rank %d reports: %s", e.report.Rank, e.rank, e.report.Message)}
	}
	e := failed[i]
	if e.report.Message == "" {
		return &Failure{message: fmt.Sprintf("rank %d failed first: %v", e.rank, e.err)}
	}
	exit, ok := errors.AsType[*exec.ExitError](e.err)
	return &Failure{Usage: ok && exit.ExitCode() == 2, message: fmt.Sprintf("rank %d failed first: %s", e.rank, e.report.Message)}
}
