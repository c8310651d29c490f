package params

import (
	"reflect"
	"testing"
)

// A field that the table lacks would be neither checked nor compared between parties.
func TestEveryFieldHasOneRowInTheTable(t *testing.T) {
	var p Params
	rows := map[any]int{}
	for _, parameter := range Table {
		rows[reflect.ValueOf(parameter.Field(&p)).Pointer()]++
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(p)) {
		n := rows[reflect.ValueOf(&p).Elem().FieldByIndex(field.Index).Addr().Pointer()]
		if n != 1 && field.Name != "Spell" && !field.Anonymous {
			t.Errorf("%s has %d rows", field.Name, n)
		}
	}
}
