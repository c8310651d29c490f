package training

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

func modelSummary(result *job.Result) string {
	r := result.Trained
	var out strings.Builder
	say(&out, "Trained %d trees in %.1f s.", len(r.Model.Trees), (r.Setup + r.Boosting).Seconds())
	if result.Params.EarlyStopping > 0 {
		say(&out, " Early stopping kept round %d of %d.", r.Final.Rounds, r.Resumed+r.RoundsRun)
	}
	say(&out, "%s\n\ntrain  %d rows: %s\n", waiting(result), r.Final.Train.Rows, metricsLine(r.Final.Train))
	if r.Final.Valid.Rows > 0 {
		say(&out, "valid  %d rows: %s\n", r.Final.Valid.Rows, metricsLine(r.Final.Valid))
	}
	say(&out, "\n%s", importanceChart(r.Model))
	return out.String()
}

// waiting suggests a pipeline where that would save time worth having.
func waiting(result *job.Result) string {
	const worthSaying = 2 * time.Second
	r, piped := result.Trained, result.Params
	piped.Pipeline = true
	if result.Params.Pipeline || r.Waited < worthSaying || 2*r.Waited < r.Boosting {
		return ""
	}
	text := fmt.Sprintf("\nThis party spent %.0f%% of the rounds waiting on the link, or for slower parties.", 100*r.Waited.Seconds()/r.Boosting.Seconds())
	if piped.Validate() == nil {
		text += " With --pipeline at every party, a tree takes fewer round trips."
	}
	return text
}

// warningList repeats what the progress may have scrolled away.
func warningList(warnings []string) string {
	if warnings == nil {
		return ""
	}
	return "\nWarnings for this party:\n  " + strings.Join(warnings, "\n  ") + "\n"
}

func metricsLine(m metric.Report) string {
	var parts []string
	for _, v := range m.Values {
		parts = append(parts, fmt.Sprintf(v.Format, v.Value))
	}
	return cmp.Or(strings.Join(parts, ", "), "no row has any weight")
}

func lossLine(m metric.Report) string {
	m.Values = m.Values[:min(len(m.Values), 1)]
	return metricsLine(m)
}

func importanceChart(m *model.Model) string {
	const most, width = 10, 30
	shares := m.Importance()
	used := report.Ranked(shares)
	if used == nil {
		return "No tree has a split, so the model predicts a constant. More rows, or a lower --min-leaf-rows or --min-child-weight, may help.\n"
	}
	var out strings.Builder
	say(&out, "Feature importance (share of gain)\n")
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, f := range used[:min(len(used), most)] {
		eighths := max(int(shares[f]/shares[used[0]]*width*8), 1)
		bar := strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
		say(columns, "  %.32s\t%5.1f%%\t%s\n", terminal.Printable(m.Features[f].Name), 100*shares[f], bar)
	}
	_ = columns.Flush()
	if len(used) > most {
		say(&out, "  and %d more\n", len(used)-most)
	}
	return out.String()
}
