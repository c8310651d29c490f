package ledger

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// Table shows people what was spent on what.
func (entries Entries) Table() string {
	if len(entries) == 0 {
		return "Nothing has been spent.\n"
	}
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "Time (UTC)\tEpsilon\tDelta\tRho\tSpent on")
	for _, e := range entries {
		when := e.Time.UTC().Format(time.DateTime)
		switch {
		case e.Incomplete:
			fmt.Fprintf(columns, "?\t?\t?\t%v\ta run whose line was cut short; it counts in full\n", e.Rho)
		case e.setsBudget():
			fmt.Fprintf(columns, "%s\t\t\t\tnothing; the budget was set to %v\n", when, e.Budget)
		default:
			fmt.Fprintf(columns, "%s\t%v\t%v\t%v\t%s\n", when, e.Epsilon, e.Delta, e.Rho, terminal.Printable(e.subject()))
		}
	}
	_ = columns.Flush()
	fmt.Fprintf(&out, "\nTotal: %v. Runs add up by rho, not by epsilon.\n", entries.Total())
	if budget := entries.Total().Budget; budget > 0 {
		fmt.Fprintf(&out, "Every run is held to a budget of %v, until one gives another.\n", budget)
	}
	return out.String()
}

func (e Entry) subject() string {
	text := e.Purpose
	if e.Label != "" {
		text += fmt.Sprintf(" for %q", e.Label)
	}
	if len(e.Files) > 0 {
		text += " on " + strings.Join(e.Files, " and ")
	}
	if len(e.Parties) > 1 {
		text += fmt.Sprintf(", among %s, of whom %d may collude", strings.Join(e.Parties, ", "), e.Colluders)
	}
	return text
}
