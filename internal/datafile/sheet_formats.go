package datafile

import (
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
	"github.com/xuri/nfp"
)

const (
	dateFormat     = "yyyy-mm-dd"
	timeFormat     = "hh:mm:ss"
	dateTimeFormat = dateFormat + " " + timeFormat
	// percentMark follows a percentage in full precision, and comes before the number of decimals that the sheet shows.
	percentMark = "\uf8f0"
	// unknownFormat makes the library give a cell's stored value.
	unknownFormat = -1
)

// simplifyFormats replaces the workbook's number formats, in memory, by ones that lose no digit.
// The library's stream gives only formatted text or bare values, and a bare value does not show a date or a percentage.
func (book *workbook) simplifyFormats() error {
	if book.Styles == nil || book.Styles.CellXfs == nil {
		return nil
	}
	custom := map[int]string{}
	if book.Styles.NumFmts != nil {
		for _, format := range book.Styles.NumFmts.NumFmt {
			custom[format.NumFmtID] = format.FormatCode
		}
	}
	ids := map[string]int{"": unknownFormat}
	simple := make([]int, len(book.Styles.CellXfs.Xf))
	for i := range simple {
		var code string
		if id := book.Styles.CellXfs.Xf[i].NumFmtID; id != nil {
			code = simpleFormat(*id, custom)
		}
		if _, ok := ids[code]; !ok {
			style, err := book.NewStyle(&excelize.Style{CustomNumFmt: &code})
			if err != nil {
				return err
			}
			ids[code] = *book.Styles.CellXfs.Xf[style].NumFmtID
		}
		simple[i] = ids[code]
	}
	for i := range simple {
		book.Styles.CellXfs.Xf[i].NumFmtID = &simple[i]
	}
	return nil
}

// simpleFormat returns what replaces a format, or "" for the stored value. The standard fixes what the small ids mean.
func simpleFormat(id int, custom map[int]string) string {
	code, ok := custom[id]
	switch {
	case ok:
	case id == 9 || id == 67:
		code = "0%"
	case id == 10 || id == 68:
		code = "0.00%"
	case id == 22 || id == 77:
		code = dateTimeFormat
	case id >= 18 && id <= 21, id == 32, id == 33, id >= 45 && id <= 47:
		code = timeFormat
	case id >= 14 && id <= 17, id >= 27 && id <= 36, id >= 50 && id <= 58, id >= 71 && id <= 81:
		code = dateFormat
	}
	parser := nfp.NumberFormatParser()
	sections := parser.Parse(code)
	if len(sections) == 0 {
		return ""
	}
	var dateParts string
	var percent, point bool
	decimals := 0
	for _, token := range sections[0].Items {
		switch token.TType {
		case nfp.TokenTypeElapsedDateTimes:
			return "[h]:mm:ss"
		case nfp.TokenTypeDateTimes:
			dateParts += strings.ToLower(token.TValue)
		case nfp.TokenTypePercent:
			percent = true
		case nfp.TokenTypeDecimalPoint:
			point = true
		case nfp.TokenTypeZeroPlaceHolder:
			if point {
				decimals += len(token.TValue)
			}
		}
	}
	switch clock := strings.ContainsAny(dateParts, "hs"); {
	case clock && strings.ContainsAny(dateParts, "yd"):
		return dateTimeFormat
	case clock:
		return timeFormat
	case dateParts != "":
		return dateFormat
	case percent:
		return `0.00000000000000E+00%"` + percentMark + strconv.Itoa(min(decimals, 9)) + `"`
	}
	return ""
}

// spellPercent writes a percentage as the sheet shows it, as 8.90%, but with any further digits that it stores.
func spellPercent(cell string) string {
	number, decimals, ok := strings.Cut(cell, "%"+percentMark)
	if !ok || len(decimals) != 1 {
		return cell
	}
	value, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return cell
	}
	all := strconv.FormatFloat(value, 'f', -1, 64)
	shown := strconv.FormatFloat(value, 'f', int(decimals[0]-'0')%10, 64)
	if len(shown) > len(all) {
		return shown + "%"
	}
	return all + "%"
}
