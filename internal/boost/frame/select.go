package frame

import "slices"

// Select copies some rows. An error about one of them still names its place in f.
func (f *Frame) Select(rows []int32) *Frame {
	part := &Frame{Source: f.Source, Rows: len(rows)}
	part.Place = func(row int) string { return f.ErrorAt(int(rows[row]), "", "").Place }
	for _, c := range f.Columns {
		values := make([]float32, len(rows))
		for i, row := range rows {
			values[i] = c.At(int(row))
		}
		copied := *c
		copied.Chunks = slices.Collect(slices.Chunk(values, ChunkRows))
		part.Add(&copied)
	}
	return part
}
