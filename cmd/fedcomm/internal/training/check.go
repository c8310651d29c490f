package training

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Check reads the data, and reports what it found and what training would share. It connects to nobody.
func (t Training) Check(ctx context.Context) error {
	data, err := boost.Load(ctx, t.Source, t.Params, t.Threads)
	if err != nil {
		return err
	}
	var out strings.Builder
	say(&out, "%s: %d rows; %s\n", t.Data, data.Train.Rows, data.Train.Format)
	if data.Valid != nil {
		say(&out, "%s: %d rows; %s\n", t.Valid, data.Valid.Rows, data.Valid.Format)
	}
	label := data.Train.Column(t.Label)
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	say(columns, "\ncolumn\tuse\tmissing\tvalues\n")
	for _, c := range data.Train.Columns {
		use := "feature"
		if c == label {
			use = "label"
		} else if c == data.Train.Column(t.Weight) {
			use = "weight"
		}
		say(columns, "%s\t%s\t%d\t%s\n", printable(c.Name), use, c.Missing(), describeValues(c))
	}
	for _, name := range data.Train.Skipped {
		say(columns, "%s\tignored\t-\tnot read\n", printable(name))
	}
	_ = columns.Flush()

	say(&out, "\nThe other parties would see:\n  the training flags, and the names of the label and the %d features\n", len(data.Features))
	if classes := boost.AnnouncedClasses(label, t.Params); classes != nil {
		say(&out, "  the classes of %q: %q\n", label.Name, classes)
	}
	for _, c := range data.Features {
		if c.Kind == datafile.Text {
			say(&out, "  the categories of %q: %q\n", c.Name, c.Words)
		}
	}
	say(&out, "\nAll parties would learn these, as sums over all parties' rows:\n")
	for _, d := range disclosures(boost.Traffic{}) {
		if d.Summed {
			say(&out, "  %s\n", strings.ReplaceAll(d.Content, "; ", "\n  "))
		}
	}
	for _, warning := range t.warnings(data) {
		say(&out, "\n%s\n", warning)
	}
	say(&out, "\nNothing was sent.\n")
	_, err = io.WriteString(t.Out, out.String())
	return err
}

func describeValues(c *datafile.Column) string {
	if c.Kind == datafile.Text {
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

// warnings are about things that are allowed, but are often a mistake.
func (t Training) warnings(data *boost.Data) (warnings []string) {
	for _, name := range t.Ignore {
		named := func(other string) bool { return datafile.Key(other) == datafile.Key(name) }
		if data.Train.Column(name) != nil {
			warnings = append(warnings, fmt.Sprintf("warning: %q is in --ignore, but another flag uses it", name))
		} else if !slices.ContainsFunc(data.Train.Skipped, named) {
			warnings = append(warnings, fmt.Sprintf("warning: --ignore names %q, which %s does not have", name, t.Data))
		}
	}
	if data.Train.Rows == 0 {
		warnings = append(warnings, fmt.Sprintf("warning: %s has no rows", t.Data))
	}
	return warnings
}
