package policy

import (
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

const (
	maxWord       = 200
	maxGridValues = 100
)

var likePath = regexp.MustCompile(`^\s*[/~]|(^|/)\.\.?(/|$)|\\|://|\{rank\}`)

// checkFlags lets no text of the submitter's through as it came, but for one short word:
// a number is spelt again, a column takes the site's spelling, and a file is the site's own.
func (r *review) checkFlags() *invite.Refusal {
	r.numbers = map[string][]float64{}
	for _, name := range slices.Sorted(maps.Keys(r.job.Flags)) {
		kind, values := invite.KindOf(r.job.Command, name), r.job.Flags[name]
		if refusal := r.checkListed(name); refusal != nil {
			return refusal
		}
		if len(values) == 0 || len(values) > 1 && kind != invite.Columns && kind != invite.Signs && kind != invite.Grid {
			return invite.Refuse("flags", "--%s has %d values; give one", name, len(values))
		}
		for _, value := range values {
			if name == "ignore" && r.profile.column(value) == nil {
				continue // it is another site's column, which the job must do without since this one lacks it
			}
			own, refusal := r.checkValue(name, kind, value)
			if refusal != nil {
				return refusal
			}
			r.flags[name] = append(r.flags[name], own)
		}
	}
	return r.checkTogether()
}

func (r *review) checkListed(name string) *invite.Refusal {
	switch allowed := r.policy.Flags; {
	case invite.KindOf(r.job.Command, name) == invite.Local:
		return invite.Refuse("flags", "%s takes no flag %.40q from a submitter; leave it out", r.job.Command, name)
	case allowed != nil && !slices.Contains(allowed, name) && name != "schema": // which can only be the site's own
		return invite.Refuse("flags", "it does not allow --%s; it allows %s", name, listed(allowed))
	}
	return nil
}

func (r *review) checkValue(name string, kind invite.Kind, value string) (string, *invite.Refusal) {
	switch kind {
	case invite.Number:
		return r.number(name, value)
	case invite.Column, invite.Columns:
		return r.column(name, value)
	case invite.Signs:
		return r.sign(name, value)
	case invite.Grid:
		return r.grid(value)
	case invite.Digest:
		return r.file(name, value)
	case invite.Word:
		if len(value) > maxWord || likePath.MatchString(value) || strings.ContainsFunc(value, func(c rune) bool { return !unicode.IsPrint(c) }) {
			return "", invite.Refuse("flags", "--%s %.80q looks like a path, or is not a short, plain word; no path travels", name, value)
		}
	default:
		if value != "true" {
			return "", invite.Refuse("flags", "--%s takes no value from a submitter; no path travels", name)
		}
	}
	return value, nil
}

// number spells a value so that the job reads what the floors have seen. To a flag, 010 would be 8.
func (r *review) number(name, value string) (string, *invite.Refusal) {
	number, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) || number == params.Auto && name != "seed" {
		return "", invite.Refuse("flags", "--%s must be a number, not %.40q", name, value)
	}
	r.numbers[name] = append(r.numbers[name], number)
	if whole, err := strconv.ParseInt(value, 10, 64); err == nil {
		return strconv.FormatInt(whole, 10), nil
	}
	return strconv.FormatFloat(number, 'g', -1, 64), nil
}

// column gives one answer for a column that is ignored and for one that does not exist.
func (r *review) column(flag, name string) (string, *invite.Refusal) {
	if own := r.dataset.Group; flag == "group" && own != "" && frame.Key(own) == frame.Key(name) {
		return own, nil
	}
	c := r.profile.column(name)
	if c == nil {
		remedy := "`fedcomm submit --list` shows those"
		if flag == "label" && r.dataset.Schema != "" {
			remedy += ", and the site must list a label that is not in its schema under labels"
		}
		return "", invite.Refuse("columns", "--%s names %.80q, which is not a column that %s offers; %s", flag, name, r.job.Dataset, remedy)
	}
	return c.Name, nil
}

func (r *review) sign(flag, pair string) (string, *invite.Refusal) {
	i := strings.LastIndex(pair, "=")
	if i < 0 || !slices.Contains([]string{"1", "+1", "-1"}, strings.TrimSpace(pair[i+1:])) {
		return "", invite.Refuse("flags", "--%s has %.80q; give COLUMN=1 or COLUMN=-1", flag, pair)
	}
	name, refusal := r.column(flag, pair[:i])
	return name + "=" + strings.TrimSpace(pair[i+1:]), refusal
}

func (r *review) grid(axis string) (string, *invite.Refusal) {
	name, list, _ := strings.Cut(axis, "=")
	name = strings.TrimSpace(name)
	values := strings.Split(list, ",")
	_, parameter := params.Find(name)
	if !parameter || invite.KindOf(r.job.Command, name) != invite.Number || slices.Contains(privacyFlags, name) || len(values) > maxGridValues {
		return "", invite.Refuse("flags", "--grid has %.80q; give a numeric parameter and up to %d values, as in max-depth=2,3", axis, maxGridValues)
	}
	if refusal := r.checkListed(name); refusal != nil {
		return "", refusal
	}
	for i, value := range values {
		own, refusal := r.number(name, strings.TrimSpace(value))
		if refusal != nil {
			return "", refusal
		}
		values[i] = own
	}
	return name + "=" + strings.Join(values, ","), nil
}

// file takes nothing of the submitter's making. With a schema of its own it could probe for
// single values, and with a model of its own it could single out a row.
func (r *review) file(flag, digest string) (string, *invite.Refusal) {
	if flag == "schema" {
		if r.profile.Schema == nil || r.profile.Schema.Digest() != digest {
			return "", invite.Refuse("schema", "the job's schema is not this site's for %s; leave out --schema to use the sites' own, or have them install yours", r.job.Dataset)
		}
		return r.dataset.Schema, nil
	}
	m, path := r.site.Model(r.job.Dataset, digest)
	if m == nil {
		return "", invite.Refuse("init_models", "--%s is no model that this site has trained on %s; ask the site to list it", flag, r.job.Dataset)
	}
	// A model brings its own columns and schema, and the policy may have changed since it was made.
	columns := []string{m.Exposure, m.Event}
	for _, feature := range m.Features {
		columns = append(columns, feature.Name)
	}
	for _, name := range columns {
		if name != "" && r.profile.column(name) == nil {
			return "", invite.Refuse("columns", "--%s reads %.80q, which is not a column that %s offers; train afresh", flag, name, r.job.Dataset)
		}
	}
	if m.Schema != nil && m.Schema.Digest() != r.profile.Schema.Digest() {
		return "", invite.Refuse("schema", "--%s has another schema than this site's for %s; train afresh", flag, r.job.Dataset)
	}
	r.params.InitModel = m
	return path, nil
}

// checkTogether refuses what the command itself would, so that no run is spent on it.
func (r *review) checkTogether() *invite.Refusal {
	p := &r.params
	p.Spell, p.Schema = training.Flag, r.profile.Schema
	for name, values := range r.flags {
		parameter, ok := params.Find(name)
		if !ok || invite.KindOf(r.job.Command, name) == invite.Digest {
			continue
		}
		switch field := parameter.Field(p).(type) {
		case *string:
			*field = values[0]
		case *[]string:
			*field = values
		case *bool:
			*field = true
		case *int, *int64, *float64:
			if err := p.SetNumber(parameter, values[0]); err != nil {
				return invite.Refuse("flags", "%v", err)
			}
		}
	}
	*p = p.Inherit()
	if err := r.validate(); err != nil {
		return invite.Refuse("flags", "%v", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil
}

func (r *review) validate() error {
	given := slices.Collect(maps.Keys(r.flags))
	switch private := r.params.AsksForPrivacy(given); {
	case private && r.job.Command == "train":
		return r.params.ValidatePrivate(given...)
	case private && r.job.Command == "describe":
		return r.params.ValidatePrivacy(given...)
	case private:
		return errors.New("cv shares exact sums, so it cannot be private; submit train")
	case r.job.Command == "describe":
		return nil
	}
	return r.params.Validate()
}
