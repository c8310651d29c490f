package datafile

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

const (
	// maxUnpacked bounds a workbook's parts together. A full sheet of 50 columns is half of it.
	maxUnpacked = 4 << 30
	// The library streams a larger sheet or table of strings from a temporary file, and holds all other parts in memory.
	maxPartInMemory = 16 << 20
	// A part that the library holds as a tree takes about this many times its size.
	treeFactor = 12
)

// A workbook is an open .xlsx file.
type workbook struct {
	*excelize.File
	sheetBytes int64 // of the largest sheet, unpacked
	loaded     bool  // the library holds a whole sheet, to answer for single cells
}

// damagedWorkbook keeps the cause from other parties, as it may quote the file.
func (r *reader) damagedWorkbook(cause any) error {
	return &frame.Error{Source: r.Source, Problem: "the workbook is damaged or cut short; copy or save it again", Detail: fmt.Sprintf("%.200q", fmt.Sprint(cause))}
}

func (r *reader) readWorkbook(ctx context.Context, file io.ReaderAt, size int64) (err error) {
	book, err := r.openWorkbook(ctx, file, size)
	if err != nil {
		return err
	}
	defer func() { _ = book.Close() }()
	index, err := r.chooseSheet(book)
	if err != nil {
		return err
	}
	r.sheet = book.GetSheetName(index)
	r.Format = fmt.Sprintf("workbook, sheet %q", r.sheet)
	r.line = fmt.Sprintf("sheet %d, row", index+1)
	r.writesPoints = true
	header, err := r.findSheetHeader(book)
	if err != nil {
		return err
	}
	if err := r.chooseColumns(header.cells, nil); err != nil {
		return err
	}
	rows, err := r.openSheet(book, r.sheet)
	if err != nil {
		return err
	}
	defer rows.close()
	if err := r.readRecords(ctx, r.sheetForecast(ctx, book, header.line), rows.below(header.line)); err != nil {
		return err
	}
	return r.checkCalculated(book)
}

func (r *reader) openWorkbook(ctx context.Context, file io.ReaderAt, size int64) (_ *workbook, err error) {
	defer r.recoverWorkbook(&err)
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return nil, r.damagedWorkbook(err)
	}
	has := func(name string) bool {
		return slices.ContainsFunc(archive.File, func(f *zip.File) bool { return strings.EqualFold(partName(f), name) })
	}
	switch {
	case has("xl/workbook.xml"):
	case has("xl/workbook.bin"):
		return nil, foreignFormat("an .xlsb workbook")
	case has("mimetype") && has("content.xml"):
		return nil, foreignFormat("an OpenDocument file, such as .ods")
	default:
		return nil, errors.New("this is a zip archive, but no .xlsx workbook; unpack it, and give the table in it")
	}
	book := new(workbook)
	if err := r.measureParts(book, archive.File, size); err != nil {
		return nil, err
	}
	for _, part := range archive.File {
		if err := verify(part); err != nil {
			return nil, r.damagedWorkbook(err)
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	book.File, err = excelize.OpenReader(io.NewSectionReader(file, 0, size),
		excelize.Options{UnzipSizeLimit: maxUnpacked, UnzipXMLSizeLimit: maxPartInMemory})
	if book.File == nil {
		return nil, r.damagedWorkbook(err)
	}
	if err == nil {
		err = book.simplifyFormats()
	}
	if err != nil {
		_ = book.Close() // it removes the temporary files
		return nil, r.damagedWorkbook(err)
	}
	return book, nil
}

// recoverWorkbook is deferred round calls of the library, which indexes by what a damaged file says.
func (r *reader) recoverWorkbook(err *error) {
	if cause := recover(); cause != nil {
		*err = r.damagedWorkbook(cause)
	}
}

func partName(part *zip.File) string { return strings.ToLower(strings.ReplaceAll(part.Name, `\`, "/")) }

// measureParts refuses a workbook by the sizes that its archive lists, before anything is unpacked.
func (r *reader) measureParts(book *workbook, parts []*zip.File, packed int64) error {
	var unpacked int64
	held := 2 * packed
	for _, part := range parts {
		size := int64(min(part.UncompressedSize64, maxUnpacked+1))
		unpacked += size
		switch name := partName(part); {
		case strings.HasPrefix(name, "xl/worksheets/sheet"):
			book.sheetBytes = max(book.sheetBytes, size)
			if size <= maxPartInMemory {
				held += 2 * size
			}
		case name == "xl/sharedstrings.xml" && size > maxPartInMemory:
			held += 2 * size // an index of the strings
		case strings.HasSuffix(name, ".xml"):
			held += treeFactor * size
		default:
			held += 2 * size
		}
	}
	if unpacked > maxUnpacked {
		return fmt.Errorf(`the workbook unpacks to more than the %d GiB allowed; save the sheet as "CSV UTF-8"`, maxUnpacked>>30)
	}
	return r.memory.take(held)
}

// verify checks a part's size and checksum. The library does not, and would take a damaged sheet for a shorter one.
func verify(part *zip.File) error {
	content, err := part.Open()
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, content)
	return cmp.Or(err, content.Close())
}

// chooseSheet returns the index of the sheet that the spec names, or else of the only one with rows.
func (r *reader) chooseSheet(book *workbook) (int, error) {
	sheets := book.GetSheetList()
	if r.spec.Sheet != "" {
		index := slices.Index(sheets, r.spec.Sheet)
		if index < 0 {
			index = slices.IndexFunc(sheets, func(name string) bool { return frame.Key(name) == frame.Key(r.spec.Sheet) })
		}
		if index < 0 {
			return 0, &frame.Error{Source: r.Source, Problem: "has no sheet of the name that --sheet gives",
				Detail: "its sheets are " + frame.QuoteNames(sheets) + suggest(r.spec.Sheet, sheets)}
		}
		return index, nil
	}
	var used []string
	for _, name := range sheets {
		rows, err := r.openSheet(book, name)
		if err != nil {
			return 0, err
		}
		_, err = rows.next()
		rows.close()
		if err == nil {
			used = append(used, name)
		} else if !errors.Is(err, io.EOF) {
			return 0, err
		}
	}
	switch len(used) {
	case 0:
		return 0, errEmpty
	case 1:
		return slices.Index(sheets, used[0]), nil
	}
	return 0, &frame.Error{Source: r.Source, Problem: fmt.Sprintf("has %d sheets with rows; choose one with --sheet", len(used)),
		Detail: "they are " + frame.QuoteNames(used)}
}

func (r *reader) findSheetHeader(book *workbook) (record, error) {
	rows, err := r.openSheet(book, r.sheet)
	if err != nil {
		return record{}, err
	}
	defer rows.close()
	wanted := r.spec.headerNames()
	var best record
	bestScore := -1
	for {
		row, err := rows.next()
		switch ended := errors.Is(err, io.EOF); {
		case ended && bestScore < 0:
			return best, errEmpty
		case ended || row.line > headerLines && bestScore >= 0:
			return best, nil
		case err != nil:
			return best, err
		}
		if score := wanted.score(row.cells); score > bestScore {
			best, bestScore = row, score
		}
	}
}
