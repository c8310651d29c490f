package training

import (
	"context"
	"slices"
)

// Files is what a party's files would bring to a run.
type Files struct {
	Rows, ValidRows int
	Columns         []string // that are read
}

// Try does all that [Training.Run] does before it needs the other parties, and so fails where that would.
func (t Training) Try(ctx context.Context, rank, parties int) (Files, error) {
	t = t.ForRank(rank)
	if err := t.tryPaths(rank, parties); err != nil {
		return Files{}, err
	}
	read, err := t.task().load(ctx, t)
	if err != nil {
		return Files{}, err
	}
	files := Files{Rows: read.train.Rows}
	if read.valid != nil {
		files.ValidRows = read.valid.Rows
	}
	for _, c := range read.train.Columns {
		files.Columns = append(files.Columns, c.Name)
	}
	return files, nil
}

// TryPrivately fails if a private run would refuse a cell in any of the schema's columns.
func (s Source) TryPrivately(ctx context.Context) error {
	s.rowByRow = true
	for _, path := range slices.DeleteFunc([]string{s.Data, s.Valid}, func(path string) bool { return path == "" }) {
		s.Data = path
		if _, err := (privateDescription{}).read(ctx, Training{Source: s}); err != nil {
			return err
		}
	}
	return nil
}
