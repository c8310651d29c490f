package training

import (
	"context"
	"fmt"
	"io"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/private"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// Company is what the settings say of the job that a party would join.
type Company struct {
	Parties int
	Masked  bool
}

// checkPrivate says what a private run would share and cost, and whether the rows are likely to be enough.
func (t Training) checkPrivate(ctx context.Context, out io.Writer, files *loaded, c Company) error {
	say(out, "\nThe other parties would see:\n  %s\n", private.Disclosures[aggregate.Names])
	say(out, "\nAll parties would learn these, as sums over all parties' rows:\n")
	for _, what := range []aggregate.Disclosure{aggregate.Counts, aggregate.Histograms, aggregate.Metrics} {
		say(out, "  %s\n", private.Disclosures[what])
	}
	g := private.NewGuarantee(t.Privacy, c.Parties, c.Masked)
	say(out, "\nThe result would come with this statement:\n%s\n%s", wrapped(g.Statement), wrapped(t.rowsVerdict(files, g)))
	total, err := files.ledger.Fits(ctx, g.Epsilon, g.Delta)
	say(out, "\nThe run would bring the ledger %s to %v.\n", files.ledger.Path, total)
	say(out, "\nTraining would take up to about %s of memory besides the rows.\n", memory.Size(files.training.Memory()))
	return err
}

func (t Training) rowsVerdict(files *loaded, g private.Guarantee) string {
	rows, needed := int64(files.train.Rows), files.training.RowsNeeded(g)
	text := fmt.Sprintf("At epsilon %v, these features need about %d rows", g.Epsilon, needed)
	const remedy = " More rows, fewer features or a larger --epsilon would help."
	switch {
	case rows >= needed:
		return text + fmt.Sprintf(", so this party's %d are likely to be enough.", rows)
	case g.Parties == 1:
		const usual = 4
		joint := files.training.RowsNeeded(private.NewGuarantee(t.Privacy, usual, true))
		return text + fmt.Sprintf(", so this party's %d alone are likely to be too few. A federation of %d would need about %d in all.", rows, usual, joint) + remedy
	case rows*int64(g.Parties) >= needed:
		return text + fmt.Sprintf(" over all %d parties. If the others each have about as many as this party's %d, they are likely to be enough.", g.Parties, rows)
	}
	return text + fmt.Sprintf(" over all %d parties. Unless the others have more than this party's %d, they are likely to be too few.", g.Parties, rows) + remedy
}
