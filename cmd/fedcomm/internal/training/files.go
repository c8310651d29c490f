package training

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// LoadSchema reads the file of --schema.
func LoadSchema(path string) (*study.Schema, error) { return loadSchema(path) }

// LoadModel reads the file of --init-model.
func LoadModel(path string) (*model.Model, error) { return loadModel(path) }

// SchemaText writes a file that [LoadSchema] reads as s. Its names and lists are spelt alike in JSON and TOML.
func SchemaText(s *study.Schema) []byte {
	var text []byte
	if s.Classes != nil {
		classes, _ := json.Marshal(s.Classes)
		text = fmt.Appendf(text, "classes = %s\n", classes)
	}
	for _, column := range s.Columns {
		var keys map[string]json.RawMessage
		encoded, _ := json.Marshal(column) // a range is finite
		_ = json.Unmarshal(encoded, &keys)
		text = fmt.Appendf(text, "[columns.%s]\n", keys["name"])
		delete(keys, "name")
		delete(keys, "range")
		if r := column.Range; r != nil {
			text = fmt.Appendf(text, "range = [%.9e, %.9e]\n", r[0], r[1]) // as whole numbers, large ones would not be read
		}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			text = fmt.Appendf(text, "%s = %s\n", key, keys[key])
		}
	}
	return text
}
