package datafile

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// decompress reports whether a page unpacks to size bytes, and never unpacks much more than that.
func decompress(codec format.CompressionCodec, page []byte, size int) ([]byte, bool) {
	var frame zstd.Header
	switch snappySize, _ := binary.Uvarint(page); {
	case codec == format.Uncompressed || len(page) == 0 && size == 0:
		return page, true
	// No format can expand by more than these factors.
	case size < 0,
		codec == format.Snappy && (snappySize != uint64(size) || size > 32*len(page)),
		codec == format.Zstd && (frame.Decode(page) != nil || size > 32768*len(page)),
		codec == format.Lz4Raw && size > 255*len(page):
		return nil, false
	case codec == format.Lz4Raw: // the library answers every error by doubling its buffer
		out := make([]byte, size)
		n, err := lz4.UncompressBlock(page, out)
		return out, err == nil && n == size
	case codec == format.Zstd:
		out, err := cappedZstd.DecodeAll(page, make([]byte, 0, size))
		return out, err == nil && len(out) == size
	case codec == format.Brotli:
		return readExactly(brotli.NewReader(bytes.NewReader(page)), size)
	case codec == format.Gzip:
		in, err := gzip.NewReader(bytes.NewReader(page))
		if err != nil {
			return nil, false
		}
		return readExactly(in, size)
	}
	out, err := parquet.LookupCompressionCodec(codec).Decode(nil, page)
	return out, err == nil && len(out) == size
}

// cappedZstd fails when the buffer that it is given is full.
var cappedZstd, _ = zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true)) // only a bad option is an error

func readExactly(in io.Reader, size int) ([]byte, bool) {
	out, err := io.ReadAll(io.LimitReader(in, int64(size)+1))
	return out, err == nil && len(out) == size
}
