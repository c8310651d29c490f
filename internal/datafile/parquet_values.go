package datafile

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"
)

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
	_, half := logical.(*format.Float16Type)
	switch number, _ := parquetNumber(v, logical); {
	case v.Kind() == parquet.Int96: // Spark's timestamp: nanoseconds, then the Julian day
		t := v.Int96()
		return time.Unix((int64(t[2])-2440588)*24*60*60, int64(t[1])<<32|int64(t[0])).UTC().Format("2006-01-02 15:04:05.999999999")
	case v.Kind() == parquet.Double:
		return strconv.FormatFloat(number, 'f', -1, 64)
	case v.Kind() == parquet.Float || half:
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
