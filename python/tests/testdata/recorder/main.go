// Command recorder is the tcp communicator, but it also writes each call that reaches it, with
// this rank's input, as a line of JSON in the file COMMUNICATOR_RECORDER_FILE.
package main

import (
	"context"
	"encoding/json"
	"os"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/tcp"
)

func main() { plugins.Serve(join) }

type record struct {
	Kind, Operator string
	Input          []byte
}

type backend struct {
	communicator.Backend
	log *json.Encoder
}

func join(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	file, err := os.Create(config.Settings["COMMUNICATOR_RECORDER_FILE"])
	if err != nil {
		return nil, err
	}
	inner, err := tcp.New(ctx, config)
	return backend{inner, json.NewEncoder(file)}, err
}

func (b backend) Send(ctx context.Context, peer int, tag uint64, message []byte) error {
	if err := b.log.Encode(record{Kind: "send", Input: message}); err != nil {
		return err
	}
	return b.Backend.Send(ctx, peer, tag, message)
}

func (b backend) OpenGroup(ctx context.Context, members communicator.Membership) (communicator.Group, error) {
	inner, err := b.Backend.(communicator.Collectives).OpenGroup(ctx, members)
	return group{inner, members.Rank, b.log}, err
}

type group struct {
	communicator.Group
	rank int
	log  *json.Encoder
}

func (g group) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	seen := &copier{Chunks: chunks, call: call, rank: g.rank}
	if err := g.Group.Run(ctx, call, seen); err != nil {
		return err
	}
	return g.log.Encode(record{call.Kind.String(), call.Operator.String(), slices.Concat(seen.inputs...)})
}

type copier struct {
	communicator.Chunks
	call   *communicator.Call
	rank   int
	inputs [][]byte
}

func (c *copier) Next() ([][]byte, error) {
	blocks, err := c.Chunks.Next()
	for i, block := range blocks {
		if c.call.Input(c.rank, i) {
			c.inputs = append(c.inputs, slices.Clone(block))
		}
	}
	return blocks, err
}
