package datafile

import (
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
)

// Snappy and Zstandard repeat a page's unpacked size inside it, and allocate that much. These codecs first compare
// it with the buffer, which the library has sized by the page's header.
var checkedCodecs = parquet.FileCompressionCodecs(snappyCodec{&parquet.Snappy}, zstdCodec{&parquet.Zstd})

var errPageOutgrowsHeader = errors.New("a page unpacks to more than its header says")

type snappyCodec struct{ compress.Codec }

func (c snappyCodec) Decode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 { // some writers store a page of nulls so
		return dst[:0], nil
	}
	size, _ := binary.Uvarint(src)
	if size > uint64(max(cap(dst), smallPage)) {
		return nil, errPageOutgrowsHeader
	}
	return c.Codec.Decode(dst, src)
}

type zstdCodec struct{ compress.Codec }

func (c zstdCodec) Decode(dst, src []byte) ([]byte, error) {
	var header zstd.Header
	_ = header.Decode(src) // the codec refuses a bad one
	if header.FrameContentSize > uint64(max(cap(dst), smallPage)) {
		return nil, errPageOutgrowsHeader
	}
	return c.Codec.Decode(dst, src)
}
