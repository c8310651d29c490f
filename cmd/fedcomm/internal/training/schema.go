package training

import (
	"fmt"

	"github.com/fedcomm/fedcomm/cmd/internal/schemafile"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

func loadSchema(path string) (*study.Schema, error) {
	content, err := readFile(path, schemafile.MaxBytes, 1)
	if err != nil {
		return nil, fmt.Errorf("cannot read --schema: %w", err)
	}
	return schemafile.Parse(content, path, Flag("schema"))
}
