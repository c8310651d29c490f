package params

import (
	"fmt"
	"slices"
	"strconv"
)

// Find returns the parameter of that name.
func Find(name string) (Parameter, bool) {
	i := slices.IndexFunc(Table, func(parameter Parameter) bool { return parameter.Name == name })
	if i < 0 {
		return Parameter{}, false
	}
	return Table[i], true
}

// SetNumber sets a parameter that holds a number, from its text. [Params.Validate] checks the range.
func (p *Params) SetNumber(parameter Parameter, text string) (err error) {
	kind := "a whole number"
	switch field := parameter.Field(p).(type) {
	case *int:
		*field, err = strconv.Atoi(text)
	case *int64:
		*field, err = strconv.ParseInt(text, 10, 64)
	case *float64:
		kind = "a number"
		*field, err = strconv.ParseFloat(text, 64)
	default:
		return fmt.Errorf("%s does not hold a number", p.Name(parameter.Name))
	}
	if err != nil {
		return fmt.Errorf("%s must be %s, not %.40q", p.Name(parameter.Name), kind, text)
	}
	return nil
}
