package frame

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// Key is the form in which names are compared.
func Key(name string) string { return strings.ToLower(Tidy(name)) }

// Tidy removes the differences between names that a person cannot see.
func Tidy(name string) string { return norm.NFC.String(strings.Join(strings.Fields(name), " ")) }

// Find returns the index of a name, or else of one that differs only in letter case, or -1.
func Find(names []string, name string) int {
	if i := slices.Index(names, name); i >= 0 {
		return i
	}
	key := Key(name)
	return slices.IndexFunc(names, func(other string) bool { return Key(other) == key })
}

// NumberName is the name of a class or category that is written as a number.
func NumberName(value float64) string {
	if value == 0 {
		return "0"
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}

// QuoteNames lists names for a message, and cuts a long list short.
func QuoteNames(names []string) string {
	const most = 12
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-most)
	}
	return strings.Join(quoted, ", ")
}
