package datafile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// byKey returns a map that is looked up by the form in which names are compared.
func byKey[V any](named map[string]V) map[string]V {
	keyed := make(map[string]V, len(named))
	for name, value := range named {
		keyed[frame.Key(name)] = value
	}
	return keyed
}

// chooseColumns applies the spec to the file's header. The index columns identify rows, and are read only if named.
func (r *reader) chooseColumns(written, index []string) error {
	if len(written) > maxColumns {
		return errTooManyColumns
	}
	for _, name := range written {
		if problem := encodingProblem(name, r.decoded); problem != "" {
			return errors.New("the header " + problem)
		}
	}
	header, err := r.rename(written)
	if err != nil {
		return err
	}
	kinds := map[string]Kind{}
	for _, name := range r.spec.Ignore {
		kinds[frame.Key(name)] = Skip
	}
	maps.Copy(kinds, byKey(r.spec.Columns))
	missing := byKey(r.spec.Missing)
	position := map[string]int{}
	for i, name := range header {
		key := frame.Key(name)
		kind, named := kinds[key]
		if !named {
			kind = r.spec.Others
		}
		switch {
		case key == "" && i > 0 && kind != Skip:
			r.unnamed = append(r.unnamed, i)
		case key == "" && i > 0:
		case key == "" || !named && (key == "unnamed: 0" || key == "__index_level_0__"):
			r.Skipped = append(r.Skipped, "(row numbers)") // as pandas and R write them
		case kind == Skip || !named && slices.Contains(index, written[i]):
			r.Skipped = append(r.Skipped, frame.Tidy(name))
		case r.Column(key) != nil:
			return &frame.Error{Source: r.Source, Problem: fmt.Sprintf("columns %d and %d have the same name", position[key]+1, i+1),
				Detail: fmt.Sprintf("rename one %q", frame.Tidy(name))}
		default:
			r.addColumn(name, kind, i).markMissing(missing[key])
		}
		position[key] = i
	}
	absent := slices.DeleteFunc(r.spec.required(), func(name string) bool {
		_, ok := position[frame.Key(name)]
		return ok && frame.Key(name) != ""
	})
	if len(absent) > 0 {
		return r.absentError("no column is named ", absent, header)
	}
	for _, name := range r.spec.Keep {
		r.keep = append(r.keep, position[frame.Key(name)])
	}
	r.width, r.Kept = len(header), make([][]string, len(r.keep))
	return nil
}

func (r *reader) addColumn(name string, kind Kind, field int) *column {
	c := &column{
		Column:  &frame.Column{Name: frame.Tidy(name), Heading: strings.Clone(strings.TrimSpace(name)), Kind: kind},
		field:   field,
		decimal: r.spec.Decimal,
		decoded: r.decoded,
	}
	if kind != frame.Number {
		c.words.codes, c.words.memory = map[string]uint32{}, &r.memory
	}
	r.Add(c.Column)
	r.columns = append(r.columns, c)
	return c
}

// rename returns the header with its new names. All change at once, so that two columns can swap.
func (r *reader) rename(written []string) ([]string, error) {
	header := slices.Clone(written)
	var renamed []int
	var absent []string
	for _, old := range slices.Sorted(maps.Keys(r.spec.Rename)) {
		key := frame.Key(old)
		before := len(renamed)
		for i, name := range written {
			if key != "" && frame.Key(name) == key {
				header[i] = r.spec.Rename[old]
				renamed = append(renamed, i)
			}
		}
		if len(renamed) == before {
			absent = append(absent, old)
		}
	}
	if absent != nil {
		return nil, r.absentError("--rename finds no column named ", absent, written)
	}
	for _, i := range renamed {
		key := frame.Key(header[i])
		for other, name := range header {
			if other != i && frame.Key(name) == key {
				return nil, &frame.Error{Source: r.Source, Problem: fmt.Sprintf(
					"after --rename, columns %d and %d are both named %q; rename the other one too", min(i, other)+1, max(i, other)+1, header[i])}
			}
		}
	}
	return header, nil
}

func (s Spec) checkRename() error {
	seen := map[string]string{}
	for _, old := range slices.Sorted(maps.Keys(s.Rename)) {
		name := frame.Key(s.Rename[old])
		if name == "" {
			return fmt.Errorf("--rename gives %q no new name; write it as OLD=NEW", old)
		}
		if other, ok := seen[frame.Key(old)]; ok && other != name {
			return fmt.Errorf("--rename gives %q two new names; keep one", old)
		}
		seen[frame.Key(old)] = name
	}
	return nil
}

func (r *reader) absentError(problem string, absent, header []string) error {
	// In a file without a header, its "names" are the first row's cells.
	return &frame.Error{Source: r.Source, Problem: problem + frame.QuoteNames(absent),
		Detail: "the header has " + frame.QuoteNames(header) + suggest(absent[0], header)}
}

// suggest asks after the first name in header that is within two slips of the absent one.
func suggest(absent string, header []string) string {
	absent = frame.Key(absent)
	if len(absent) > 100 { // comparing takes the square of the length
		return ""
	}
	for _, name := range header {
		if key := frame.Key(name); len(key) <= len(absent)+2 && levenshtein.ComputeDistance(absent, key) <= min(2, len(absent)/3) {
			return fmt.Sprintf("; did you mean %q?", frame.Tidy(name))
		}
	}
	return ""
}

func (s Spec) required() []string {
	names := slices.AppendSeq(slices.Clone(s.Keep), maps.Keys(s.Columns))
	slices.Sort(names)
	return slices.Compact(names)
}
