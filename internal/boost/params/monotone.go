package params

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A Constraint is one entry of [Params.Monotone].
type Constraint struct {
	Feature   string
	Direction int // 1 or -1, or 0 if the entry is malformed
}

// Constraints reads [Params.Monotone].
func (p Params) Constraints() (all []Constraint) {
	directions := map[string]int{"1": 1, "+1": 1, "-1": -1}
	for _, entry := range p.Monotone {
		last := strings.LastIndex(entry, "=")
		all = append(all, Constraint{frame.Tidy(entry[:max(last, 0)]), directions[strings.TrimSpace(entry[last+1:])]})
	}
	return all
}

// Direction is 1 if predictions may only rise with a feature, -1 if they may only fall, and otherwise 0.
func (p Params) Direction(feature string) int {
	for _, c := range p.Constraints() {
		if frame.Key(c.Feature) == frame.Key(feature) {
			return c.Direction
		}
	}
	return 0
}

func (c Constraint) String() string { return fmt.Sprintf("%s=%d", frame.Key(c.Feature), c.Direction) }

func (p Params) monotoneText() string {
	var entries []string
	for _, c := range p.Constraints() {
		entries = append(entries, c.String())
	}
	slices.Sort(entries)
	return strings.Join(slices.Compact(entries), ",")
}

func monotoneProblem(p Params) string {
	for i, c := range p.Constraints() {
		switch {
		case c.Feature == "" || c.Direction == 0:
			return fmt.Sprintf("takes entries such as age=1 or dose=-1, not %.80q", p.Monotone[i])
		case p.Direction(c.Feature) != c.Direction:
			return fmt.Sprintf("gives %q both directions", c.Feature)
		}
	}
	return ""
}
