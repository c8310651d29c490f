package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost/zcdp"
)

const (
	formatVersion = 1
	maxBytes      = 64 << 20
	// settingBudget is the purpose of an entry that spends nothing, and only sets the budget.
	settingBudget = "budget"
)

// An Entry is what one run has spent and on what, or else a new budget.
type Entry struct {
	Rho       float64   `json:"rho"` // the cost, which adds up over runs
	Epsilon   float64   `json:"epsilon"`
	Delta     float64   `json:"delta"`
	Time      time.Time `json:"time"`
	Purpose   string    `json:"purpose"`         // such as "train"
	Files     []string  `json:"files,omitempty"` // that held the rows
	Label     string    `json:"label,omitempty"`
	Parties   []string  `json:"parties,omitempty"`
	Colluders int       `json:"colluders"`
	Budget    float64   `json:"budget,omitempty"` // that holds from here on

	// Incomplete is set if the line was cut short, so that only Rho is known, and perhaps Epsilon and Delta.
	Incomplete bool `json:"incomplete,omitempty"`
}

// A line is an entry as JSON. The version and the cost come first, so that a line which a crash cuts short still shows them.
type line struct {
	Format int `json:"fedcomm_ledger"`
	Entry
}

var lineStart = regexp.MustCompile(`^\{"fedcomm_ledger":(\d+),"rho":([^,]+),(?:"epsilon":([^,]+),"delta":([^,]+),)?`)

func decode(content []byte) (Entries, error) {
	if len(content) > maxBytes {
		return nil, fmt.Errorf("it is past the limit of %d MiB; give the file that an earlier run wrote", maxBytes>>20)
	}
	var entries Entries
	number := 0
	for text := range bytes.Lines(bytes.TrimPrefix(content, []byte("\uFEFF"))) {
		number++
		text = bytes.TrimSpace(text)
		if len(text) == 0 {
			continue
		}
		entry, err := decodeLine(text)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", number, err)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

var errUnreadable = errors.New("does not say what a run spent; if this is another kind of file, give another path, " +
	"and otherwise restore it from a backup, or delete the line if a crash cut it short, since that run had released nothing yet")

func decodeLine(text []byte) (Entry, error) {
	var l line
	err := json.Unmarshal(text, &l)
	if err != nil {
		l = decodeStart(text)
	}
	if l.Format > formatVersion {
		return Entry{}, fmt.Errorf("has format %d, and this fedcomm reads formats up to %d; upgrade fedcomm", l.Format, formatVersion)
	}
	// A lost line break would hide the second of two entries. Within a string, these quotes would be escaped.
	single := bytes.Count(text, []byte(`"fedcomm_ledger":`)) == 1
	if l.Format != formatVersion || !single || !l.plausible() {
		return Entry{}, errUnreadable
	}
	return l.Entry, nil
}

func (e Entry) setsBudget() bool { return e.Purpose == settingBudget && e.Rho == 0 }

func (e Entry) plausible() bool {
	switch {
	case Ledger{Budget: e.Budget}.Validate() != nil:
		return false
	case e.setsBudget():
		return e.Budget > 0
	}
	known := e.Incomplete && e.Delta == 0 || zcdp.Check(e.Epsilon, e.Delta) == nil
	return known && e.Rho > 0 && e.Rho <= math.MaxFloat32
}

// decodeStart reads what it can of a line that was cut short. What it cannot read stays 0.
func decodeStart(text []byte) (l line) {
	fields := lineStart.FindStringSubmatch(string(text))
	if fields == nil {
		return l
	}
	l.Incomplete = true
	l.Format, _ = strconv.Atoi(fields[1])
	l.Rho, _ = strconv.ParseFloat(fields[2], 64)
	l.Epsilon, _ = strconv.ParseFloat(fields[3], 64)
	l.Delta, _ = strconv.ParseFloat(fields[4], 64)
	return l
}
