package training

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/datafile"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// Check reads the data, and reports what it found and what training would share. It connects to nobody.
func (t Training) Check(ctx context.Context, company Company) error {
	t.checking, t.Checkpoint = true, "" // only the data is checked
	files, err := t.task().load(ctx, t)
	if err != nil {
		return err
	}
	var out strings.Builder
	say(&out, "%s: %d rows; %s\n", t.Data, files.train.Rows, files.train.Format)
	if files.valid != nil {
		say(&out, "%s: %d rows; %s\n", t.Valid, files.valid.Rows, files.valid.Format)
	}
	uses := map[*frame.Column]string{files.train.Column(t.Label): "label"}
	for use, name := range map[string]string{"weight": t.Weight, "exposure": files.params.Exposure, "event": files.params.Event} {
		uses[files.train.Column(name)] = use
	}
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	say(columns, "\ncolumn\tuse\tmissing\tvalues\n")
	for _, c := range files.train.Columns {
		use := cmp.Or(uses[c], "feature")
		say(columns, "%s\t%s\t%d\t%s\n", terminal.Printable(c.Name), use, c.Missing(), describeValues(c))
	}
	for _, name := range files.train.Skipped {
		say(columns, "%s\tignored\t-\tnot read\n", terminal.Printable(name))
	}
	_ = columns.Flush()

	warnings := t.warnings(files)
	if t.Private() {
		warnings = append(warnings, files.training.OwnWarnings()...)
		err = t.checkPrivate(ctx, &out, files, company)
	} else {
		warnings = slices.Concat(warnings, files.data.Warnings(t.Params), t.checkExact(&out, files))
	}
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		say(&out, "\nwarning: %s\n", warning)
	}
	say(&out, "\nNothing was sent.\n")
	_, err = io.WriteString(t.Out, out.String())
	return err
}

// checkExact says what a run without privacy would share.
func (t Training) checkExact(out io.Writer, files *loaded) (warnings []string) {
	label := files.train.Column(t.Label)
	say(out, "\nThe other parties would see:\n  the training flags, and the names of the label and the %d features\n", len(files.data.Features))
	if classes := agree.AnnouncedClasses(label, files.params); classes != nil {
		say(out, "  the classes of %q: %q\n", label.Name, classes)
	}
	for _, c := range files.data.Features {
		if c.Kind == frame.Text {
			say(out, "  those categories of %q that have enough rows over all parties, of %q\n", c.Name, c.Words)
		}
	}
	say(out, "\nAll parties would learn these, as sums over all parties' rows:\n")
	for _, d := range t.disclosures(aggregate.Traffic{}) {
		if d.Summed {
			say(out, "  %s\n", strings.ReplaceAll(d.Content, "; ", "\n  "))
		}
	}
	say(out, "\n%s\n", t.memoryEstimate(files))
	for _, c := range files.data.Features {
		if err := agree.CheckIdentifier(files.train.Frame, c, t.Params); err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	return warnings
}

// memoryEstimate allows for the other parties, whose rows may call for the defaults of a large table.
func (t Training) memoryEstimate(files *loaded) string {
	p := files.params.Or(params.ForRows(params.LargeTable))
	s := boost.Shape{Rows: int64(files.train.Rows), Features: int64(len(files.data.Features)), Threads: t.Threads}
	s.Outputs = int64(agree.LikelyOutputs(files.train.Column(p.Label), p))
	s.Bins = s.Features * int64(p.MaxBins)
	if files.valid != nil {
		s.ValidRows = int64(files.valid.Rows)
	}
	return fmt.Sprintf("Training would take up to about %s of memory.", memory.Size(s.Memory(p)))
}

func describeValues(c *frame.Column) string {
	if c.Kind == frame.Text {
		return fmt.Sprintf("%d names", len(c.Words))
	}
	least, most := float32(math.Inf(1)), float32(math.Inf(-1))
	for _, chunk := range c.Chunks {
		for _, v := range chunk {
			if v == v {
				least, most = min(least, v), max(most, v)
			}
		}
	}
	if least > most {
		return "none"
	}
	return fmt.Sprintf("%g to %g", least, most)
}

func droppedWarning(t *datafile.Table) string { return t.Source + " is read without " + t.Dropped }

// warnings are about things that are allowed, but are often a mistake.
func (t Training) warnings(files *loaded) (warnings []string) {
	for _, name := range t.Ignore {
		named := func(other string) bool { return frame.Key(other) == frame.Key(name) }
		if files.train.Column(name) != nil {
			warnings = append(warnings, fmt.Sprintf("%q is in --ignore, but another flag uses it", name))
		} else if !slices.ContainsFunc(files.train.Skipped, named) {
			warnings = append(warnings, fmt.Sprintf("--ignore names %q, which %s does not have", name, t.Data))
		}
	}
	for _, table := range []*datafile.Table{files.train, files.valid} {
		if table != nil && table.Dropped != "" {
			warnings = append(warnings, droppedWarning(table))
		}
	}
	if files.train.Rows == 0 {
		warnings = append(warnings, noRowsWarning(t.Data))
	}
	return warnings
}

// NoRowsFile names the empty table with which a submitter joins if it gives no --data.
const NoRowsFile = "fedcomm-no-rows.csv"

func noRowsWarning(path string) string {
	if filepath.Base(path) == NoRowsFile {
		return "no --data was given, so this party adds no rows of its own"
	}
	return path + " has no rows"
}
