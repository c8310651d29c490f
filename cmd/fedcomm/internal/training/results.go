package training

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

func (t Training) writeModel(r *job.Result, parties int) error {
	if t.Model == "" {
		return nil
	}
	err := t.modelFile().write(r.Trained.File)
	switch {
	case err == nil:
		return nil
	case parties > 1:
		return fmt.Errorf("cannot write the model: %w; copy it from another party, which has the same one", err)
	}
	return fmt.Errorf("cannot write the model: %w; correct that, and train again", err)
}

// publish writes all that follows the model. One file that cannot be written does not cost the rest.
func (t Training) publish(comm *communicator.Comm, r *job.Result, record *record) error {
	var paths strings.Builder
	var problems []error
	write := func(title string, file output, content func() ([]byte, error)) {
		if file.path == "" {
			return
		}
		bytes, err := content()
		if err == nil {
			err = file.write(bytes)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("the run has ended well, but its %s cannot be written: %w", file.kind, err))
			return
		}
		say(&paths, "%-11s %s\n", title, file.path)
	}
	if t.Model != "" {
		say(&paths, "%-11s %s\n", "Model:", t.Model)
	}
	write("Run record:", t.recordFile(comm.Rank(), comm.Size(), ""), record.encode)
	write("Report:", t.reportFile(), func() ([]byte, error) { return report.Render(t.reportOn(comm, r, record)) })
	if spent := record.Privacy; spent != nil {
		say(&paths, "%-11s %s, now at %v\n", "Ledger:", spent.Ledger, spent.Total)
	}
	problems = append(problems, t.print(comm, r, paths.String(), record.Warnings))
	return errors.Join(problems...)
}

func (t Training) print(comm *communicator.Comm, r *job.Result, paths string, warnings []string) error {
	// A description has this party's own figures. Any other summary is the same everywhere.
	repeated := t.Merged || t.Quiet && !t.JSON && r.Model != nil
	switch {
	case repeated && comm.Rank() > 0:
		_, err := io.WriteString(t.Out, warningList(warnings))
		return err
	case t.JSON:
		encoder := json.NewEncoder(t.Out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(t.task().json(t, r))
	case paths != "":
		paths = "\n" + paths
	}
	_, err := io.WriteString(t.Out, t.task().summary(t, r)+paths+warningList(warnings))
	return err
}

func (t Training) reportOn(comm *communicator.Comm, r *job.Result, record *record) report.Run {
	run := report.Run{
		Result: r, Command: t.task().command(), Version: t.Version, Started: record.Started,
		Parties: record.Parties, Rank: comm.Rank(), Masked: comm.Info().MasksSums, Warnings: record.Warnings,
	}
	if search, ok := t.Task.(Search); ok {
		run.BySite = search.LeaveSiteOut
	}
	if spent := record.Privacy; spent != nil {
		run.Privacy = &report.Privacy{Statement: spent.Statement, Rows: spent.Rows, Validation: spent.Validation, Total: spent.Total.String()}
	}
	for _, name := range slices.Sorted(maps.Keys(record.Flags)) {
		unused := name == "tweedie-power" && r.Params.Objective != model.Tweedie
		if record.Flags[name] != "" && !unused {
			run.Flags = append(run.Flags, [2]string{name, record.Flags[name]})
		}
	}
	for _, d := range record.Sent {
		if d.Bytes > 0 {
			run.Sent = append(run.Sent, report.Sent{Kind: d.Kind, Content: d.Content, Summed: d.Summed, Calls: d.Calls, Size: memory.Size(d.Bytes)})
		}
	}
	return run
}
