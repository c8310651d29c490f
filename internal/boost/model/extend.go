package model

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// Digest is short, and changes with anything that the model's file holds. A nil model has none.
func (m *Model) Digest() string {
	if m == nil {
		return ""
	}
	head := *m
	head.Trees = nil
	content, _ := head.Encode() // only trees can make it too large
	hash := sha256.New()
	hash.Write(content)
	for _, tree := range m.Trees {
		content = binary.LittleEndian.AppendUint32(content[:0], uint32(len(tree)))
		for _, n := range tree {
			for _, v := range []int32{n.Left, n.Feature, step(n.MissingLeft)} {
				content = binary.LittleEndian.AppendUint32(content, uint32(v))
			}
			for _, v := range []float32{n.Threshold, n.Value, n.Gain, n.Cover} {
				content = binary.LittleEndian.AppendUint32(content, math.Float32bits(v))
			}
			for _, v := range n.Right {
				content = binary.LittleEndian.AppendUint64(content, v)
			}
		}
		hash.Write(content)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

// TreesFor returns the trees in the terms of a wider model, which has the same features and may have more categories
// and classes. A new category goes the way of a missing value, as it did before. A new class gets trees that
// add its entry in starts, which has one for each of the wider model's outputs.
func (m *Model) TreesFor(wider *Model, starts []float32) []Tree {
	codes := make([][]int, len(m.Features))
	for f, feature := range wider.Features {
		for _, name := range feature.Categories {
			codes[f] = append(codes[f], slices.Index(m.Features[f].Categories, name))
		}
	}
	outputs := []int{0}
	if m.Objective == Multiclass {
		outputs = nil
		for _, class := range wider.Classes {
			outputs = append(outputs, slices.Index(m.Classes, class))
		}
	}
	var trees []Tree
	for round := range slices.Chunk(m.Trees, m.Outputs()) {
		for k, was := range outputs {
			switch {
			case was >= 0:
				trees = append(trees, round[was].recoded(codes))
			case len(trees) < len(outputs):
				trees = append(trees, Tree{{Value: starts[k]}})
			default:
				trees = append(trees, Tree{{}})
			}
		}
	}
	return trees
}

// recoded takes, by feature and category, the code that the tree knows it by, or -1.
func (t Tree) recoded(codes [][]int) Tree {
	recoded := slices.Clone(t)
	for i, n := range t {
		if n.Left == 0 {
			continue
		}
		recoded[i].Right = Set{}
		for category, was := range codes[n.Feature] {
			if was >= 0 && n.Right.Has(uint8(was)) || was < 0 && !n.MissingLeft {
				recoded[i].Right.Add(uint8(category))
			}
		}
	}
	return recoded
}
