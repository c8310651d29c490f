// Package terminal keeps text that came from elsewhere from driving a terminal.
package terminal

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable writes each character that is a control, or would be invisible, as its escape.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
