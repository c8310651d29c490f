package datafile

import (
	"bytes"
	"errors"
	"fmt"
)

var errBinary = errors.New(`this is not text, Parquet or an .xlsx workbook; save it as "CSV UTF-8", ` +
	"or if it is UTF-16 without a byte-order mark, give --encoding utf-16le")

// These files are told by how they start.
var foreignFormats = []struct{ magic, name string }{
	{"\xd0\xcf\x11\xe0", "an .xls workbook, or a workbook with a password"},
	{"HEADER RECORD*******", "a SAS transport file"},
	{"**COMPRESSED** **COMPRESSED**", "a SAS transport file"},
	{"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xc2\xea\x81\x60", "a SAS data set"},
	{"$FL2", "an SPSS file"},
	{"$FL3", "an SPSS file"},
	{"<stata_dta>", "a Stata file"},
	{"%PDF-", "a PDF document"},
}

func foreignFormat(name string) error {
	return fmt.Errorf(`this is %s, which cannot be read; save the table as "CSV UTF-8", .xlsx or Parquet`, name)
}

// checkText refuses a file whose start shows that it is no text.
func checkText(start []byte) error {
	for _, format := range foreignFormats {
		if bytes.HasPrefix(start, []byte(format.magic)) {
			return foreignFormat(format.name)
		}
	}
	if bytes.IndexByte(start[:min(len(start), 512)], 0) >= 0 {
		return errBinary
	}
	return nil
}

// looksBinary reports control characters, which text has too seldom to matter once its header has not been found.
func looksBinary(start []byte) bool {
	return bytes.ContainsFunc(start[:min(len(start), 8192)], func(c rune) bool { return c < '\t' })
}
