package datafile

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// maxColumnChunk bounds one column of one row group, unpacked, and so each page that the library holds.
const maxColumnChunk = 1 << 30

// damagedParquet keeps the cause from other parties, as it may quote the file.
func (r *reader) damagedParquet(cause any) error {
	return &frame.Error{Source: r.Source, Problem: "the Parquet file is damaged or cut short; copy or write it again", Detail: fmt.Sprint(cause)}
}

func (r *reader) readParquet(ctx context.Context, file source) (err error) {
	defer func() { // the library indexes by what a damaged file says
		if cause := recover(); cause != nil {
			err = r.damagedParquet(cause)
		}
	}()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return errors.New("a Parquet file cannot be read from a pipe; save it first")
	}
	in, err := openParquet(file, size)
	if err != nil {
		return r.damagedParquet(err)
	}
	if in.NumRows() > frame.MaxRows {
		return errTooManyRows
	}
	r.Format, r.usual, r.Rows = "Parquet", DecimalPoint, int(in.NumRows())
	columns := in.Root().Columns()
	var header []string
	for _, c := range columns {
		header = append(header, c.Name())
	}
	if err := r.chooseColumns(header); err != nil {
		return err
	}
	for i, c := range r.Columns {
		if err := r.readParquetColumn(ctx, in, i, c, columns[r.fields[i]]); err != nil {
			return err
		}
	}
	for k, i := range r.keep {
		err := r.eachValue(ctx, in, columns[i], func(_ int, v parquet.Value) error {
			r.Kept[k] = append(r.Kept[k], parquetText(v, logicalType(columns[i])))
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// openParquet checks the footer's length first, since the library allocates whatever that says.
func openParquet(file io.ReaderAt, size int64) (*parquet.File, error) {
	var end [8]byte
	_, err := file.ReadAt(end[:], size-8)
	if err != nil || string(end[4:]) != "PAR1" || int64(binary.LittleEndian.Uint32(end[:])) > size {
		return nil, errors.New("it has no footer")
	}
	in, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err == nil && in.NumRows() < 0 {
		return nil, errors.New("its number of rows is negative")
	}
	return in, err
}

func (r *reader) readParquetColumn(ctx context.Context, in *parquet.File, i int, c *frame.Column, stored *parquet.Column) error {
	logical := logicalType(stored)
	var p *piece
	return r.eachValue(ctx, in, stored, func(row int, v parquet.Value) error {
		if row%frame.ChunkRows == 0 {
			r.pieces[i] = append(r.pieces[i], piece{values: make([]float32, min(frame.ChunkRows, r.Rows-row))})
			p = &r.pieces[i][row/frame.ChunkRows]
		}
		var problem string
		if number, ok := parquetNumber(v, logical); ok && c.Kind != frame.Text {
			problem = p.setNumber(row%frame.ChunkRows, number)
		} else {
			problem = p.set(row%frame.ChunkRows, parquetText(v, logical), c.Kind, r.spec.Decimal)
		}
		if problem != "" {
			return r.cellError(row, []badCell{{0, i, problem}})
		}
		return nil
	})
}

func (r *reader) eachValue(ctx context.Context, file *parquet.File, c *parquet.Column, visit func(row int, v parquet.Value) error) error {
	if !c.Leaf() || c.Repeated() {
		return &frame.Error{Source: r.Source, Column: c.Name(), Problem: "holds lists or records; flatten it, or leave it out with --ignore"}
	}
	for _, group := range file.Metadata().RowGroups {
		if group.Columns[c.Index()].MetaData.TotalUncompressedSize > maxColumnChunk {
			return &frame.Error{Source: r.Source, Column: c.Name(),
				Problem: "unpacks to over 1 GiB in one row group, which is the limit; write the file again with smaller row groups"}
		}
	}
	pages := c.Pages()
	defer func() { _ = pages.Close() }()
	values := make([]parquet.Value, frame.ChunkRows)
	damaged := r.damagedParquet("its columns differ in length")
	for row := 0; ctx.Err() == nil; {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			if row != r.Rows {
				return damaged
			}
			return nil
		} else if err != nil {
			return r.damagedParquet(err)
		}
		for in := page.Values(); err == nil; {
			var n int
			n, err = in.ReadValues(values)
			if row+n > r.Rows {
				return damaged
			}
			for _, v := range values[:n] {
				if err := visit(row, v); err != nil {
					return err
				}
				row++
			}
		}
		parquet.Release(page)
		if !errors.Is(err, io.EOF) {
			return r.damagedParquet(err)
		}
	}
	return context.Cause(ctx)
}

func logicalType(c *parquet.Column) format.LogicalTypeValue {
	if t := c.Type().LogicalType(); t != nil {
		return t.Value
	}
	return nil
}

// parquetNumber returns a value that a CSV file would hold as a number or as missing. Dates and times are not numbers.
func parquetNumber(v parquet.Value, logical format.LogicalTypeValue) (float64, bool) {
	if v.IsNull() {
		return math.NaN(), true
	}
	switch t := logical.(type) {
	case nil:
	case *format.IntType:
		if !t.IsSigned {
			return float64(unsigned(v)), true
		}
	case *format.DecimalType:
		number, _ := strconv.ParseFloat(decimalText(v, t.Scale), 64)
		return number, true
	case *format.Float16Type:
		return float64(float16.Frombits(binary.LittleEndian.Uint16(v.ByteArray())).Float32()), true
	default:
		return 0, false
	}
	switch v.Kind() {
	case parquet.Boolean, parquet.Int32, parquet.Int64:
		return float64(signed(v)), true
	case parquet.Float:
		return float64(v.Float()), true
	case parquet.Double:
		return v.Double(), true
	default:
		return 0, false
	}
}

// parquetText spells a value as a CSV file would.
func parquetText(v parquet.Value, logical format.LogicalTypeValue) string {
	if v.IsNull() {
		return ""
	}
	switch t := logical.(type) {
	case *format.IntType:
		if !t.IsSigned {
			return strconv.FormatUint(unsigned(v), 10)
		}
	case *format.DecimalType:
		return decimalText(v, t.Scale)
	case *format.DateType:
		return time.Unix(signed(v)*24*60*60, 0).UTC().Format(time.DateOnly)
	case *format.TimestampType:
		perSecond := int64(time.Second / t.Unit.Value.Duration())
		return time.Unix(v.Int64()/perSecond, v.Int64()%perSecond*(1e9/perSecond)).UTC().Format("2006-01-02 15:04:05.999999999")
	case *format.TimeType:
		return time.Unix(0, signed(v)*int64(t.Unit.Value.Duration())).UTC().Format("15:04:05.999999999")
	case *format.UUIDType:
		b := v.ByteArray()
		return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	}
	switch number, _ := parquetNumber(v, logical); {
	case v.Kind() == parquet.Int96: // Spark's timestamp: nanoseconds, then the Julian day
		t := v.Int96()
		return time.Unix((int64(t[2])-2440588)*24*60*60, int64(t[1])<<32|int64(t[0])).UTC().Format("2006-01-02 15:04:05.999999999")
	case v.Kind() == parquet.Double:
		return strconv.FormatFloat(number, 'f', -1, 64)
	case v.Kind() == parquet.Float || number != 0 && v.Kind() == parquet.FixedLenByteArray:
		return strconv.FormatFloat(number, 'f', -1, 32)
	}
	return v.String()
}

func signed(v parquet.Value) int64 {
	if v.Kind() == parquet.Int64 {
		return v.Int64()
	}
	return int64(v.Int32())
}

func unsigned(v parquet.Value) uint64 {
	if v.Kind() == parquet.Int64 {
		return v.Uint64()
	}
	return uint64(v.Uint32())
}

func decimalText(v parquet.Value, scale int32) string {
	digits := big.NewInt(signed(v))
	if v.Kind() == parquet.ByteArray || v.Kind() == parquet.FixedLenByteArray {
		b := v.ByteArray() // big-endian two's complement
		digits.SetBytes(b)
		if len(b) > 0 && b[0] >= 0x80 {
			digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
		}
	}
	scale = min(max(scale, 0), 76) // the widest decimal that Arrow writes
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return new(big.Rat).SetFrac(digits, unit).FloatString(int(scale))
}
