package xgboost

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fedcomm/fedcomm/internal/bridge/xgboost/pb"
)

// codec is gRPC's own, but sends a reply's histogram from where it lies.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	const receiveBuffer = 1 // the field's number
	data := v.(*pb.Reply).GetReceiveBuffer()
	head := protowire.AppendVarint(protowire.AppendTag(nil, receiveBuffer, protowire.BytesType), uint64(len(data)))
	return mem.BufferSlice{mem.SliceBuffer(head), mem.SliceBuffer(data)}, nil
}
