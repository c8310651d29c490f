package agree

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// sortNames sorts by value if all names are numbers, and otherwise by bytes. It drops repeats.
func sortNames(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	values := map[string]float64{}
	for _, name := range names {
		v, err := strconv.ParseFloat(name, 64)
		if err != nil || frame.NumberName(v) != name {
			return names
		}
		values[name] = v
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(values[a], values[b]) })
	return names
}

// lookAlikes returns two names that differ only in letter case, letter width or closing punctuation, or nil.
func lookAlikes(names []string) []string {
	seen := map[string]string{}
	for _, name := range names {
		key := strings.TrimRight(frame.Key(norm.NFKC.String(name)), ".,;: ")
		if other, ok := seen[key]; ok {
			return []string{other, name}
		}
		seen[key] = name
	}
	return nil
}

// spellings holds, by key, one spelling of the names that differ only in letter case.
type spellings map[string]string

// add prefers lower case, whatever the order in which the names come.
func (s spellings) add(names []string) {
	for _, name := range names {
		key := frame.Key(name)
		s[key] = max(s[key], name)
	}
}

// mergeCases keeps one spelling of each name, and sorts them.
func mergeCases(names []string) []string {
	s := spellings{}
	s.add(names)
	return sortNames(slices.Collect(maps.Values(s)))
}
