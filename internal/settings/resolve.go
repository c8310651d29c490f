package settings

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/fedcomm/fedcomm/communicator"
)

// Value is a setting that was given.
type Value struct {
	Text   string
	Source string // such as "argument communicator_rank" or "variable FEDERATED_RANK"
}

// Values holds the settings that were given, by name.
type Values map[string]Value

// Sources are the places that settings come from, strongest first.
type Sources struct {
	Explicit    map[string]string // from the program; "rank" means COMMUNICATOR_RANK
	Args        []string
	Environment []string
}

// certificates are the settings of XGBoost's own federation that have no counterpart here.
var certificates = []string{"FEDERATED_SERVER_CERT", "FEDERATED_CLIENT_KEY", "FEDERATED_CLIENT_CERT"}

func find(key string) *Setting {
	if i := slices.IndexFunc(Table, func(s Setting) bool { return key == s.Name || key != "" && key == s.Alias }); i >= 0 {
		return &Table[i]
	}
	return nil
}

func isCertificate(key string) bool {
	return slices.Contains(certificates, strings.TrimSuffix(key, "_PATH"))
}

// IsCertificateVariable reports whether an entry of the environment names one of XGBoost's TLS files.
func IsCertificateVariable(pair string) bool {
	key, _, _ := strings.Cut(pair, "=")
	return isCertificate(strings.ToUpper(key))
}

func ours(key string) bool {
	return find(key) != nil || strings.HasPrefix(key, Type+"_") || isCertificate(key)
}

// IsArgument reports whether a command-line argument is meant as a setting.
func IsArgument(arg string) bool {
	key, _, ok := strings.Cut(arg, "=")
	return ok && ours(strings.ToUpper(key))
}

// Resolve gathers and checks the settings. An empty value unsets a weaker one.
func Resolve(sources Sources) (Values, error) {
	var explicit []string
	for _, key := range slices.Sorted(maps.Keys(sources.Explicit)) {
		pair := key + "=" + sources.Explicit[key]
		if !IsArgument(pair) {
			pair = Type + "_" + pair
		}
		explicit = append(explicit, pair)
	}
	values := Values{}
	for _, level := range []struct {
		kind  string
		pairs []string
	}{{"variable", sources.Environment}, {"argument", sources.Args}, {"option", explicit}} {
		given, err := gather(level.kind, level.pairs)
		if err != nil {
			return nil, err
		}
		maps.Copy(values, given)
	}
	maps.DeleteFunc(values, func(_ string, v Value) bool { return v.Text == "" })
	return values, values.check()
}

// gather reads the settings of one source. The last of one key wins, but a name
// and its alias have no order, so they must agree.
func gather(kind string, pairs []string) (Values, error) {
	byKey := Values{}
	for _, pair := range pairs {
		if IsArgument(pair) {
			key, text, _ := strings.Cut(pair, "=")
			byKey[strings.ToUpper(key)] = Value{strings.TrimSpace(text), kind + " " + key}
		}
	}
	for _, s := range Table {
		alias, ok := byKey[s.Alias]
		if !ok {
			continue
		}
		delete(byKey, s.Alias)
		if own := byKey[s.Name]; own.Text == "" {
			byKey[s.Name] = alias
		} else if alias.Text != "" && s.spelling(own.Text) != s.spelling(alias.Text) {
			return nil, communicator.Invalidf("%s is %q, but %s, which means the same, is %q; remove one", own.Source, own.Text, alias.Source, alias.Text)
		}
	}
	return byKey, nil
}

func (s Setting) spelling(text string) string {
	if s.clean != nil {
		if clean, err := s.clean(text); err == nil {
			return clean
		}
	}
	return text
}

// check cleans every value in place, and refuses names that mean nothing.
func (v Values) check() error {
	pluginsOwn := Type + "_" + strings.ToUpper(strings.ReplaceAll(v[Type].Text, "-", "_")) + "_"
	for _, name := range slices.Sorted(maps.Keys(v)) {
		value, setting := v[name], find(name)
		switch {
		case !utf8.ValidString(name + value.Text):
			// The value is not quoted, since it may be a secret.
			return communicator.Invalidf("%s is not UTF-8 text, which is all that a plugin can be given; type it again in a UTF-8 terminal, or rename the file", strings.ToValidUTF8(value.Source, "?"))
		case isCertificate(name):
			if v[Roster].Text == "" {
				return communicator.Invalidf("%s is a certificate setting of XGBoost's own federation, and fedcomm pins keys in a roster instead; "+
					"run `fedcomm keygen` at each party and `fedcomm roster` once, then set COMMUNICATOR_ROSTER and COMMUNICATOR_KEY", value.Source)
			}
			delete(v, name)
		case setting == nil:
			if !strings.HasPrefix(name, pluginsOwn) || slices.Contains(BuiltIn, find(Type).spelling(v[Type].Text)) {
				var names []string
				for _, s := range Table {
					names = append(names, s.Name)
				}
				return communicator.Invalidf("%s is not a setting; did you mean %s? `fedcomm help settings` lists them all", value.Source, Nearest(name, names))
			}
		case setting.clean != nil:
			text, err := setting.clean(value.Text)
			if err != nil {
				return communicator.Invalidf("%s is %q; %v", value.Source, value.Text, err)
			}
			v[name] = Value{text, value.Source}
		}
	}
	if size := v.Int(WorldSize, 0); size > 0 && v.Int(Rank, 0) >= size {
		return communicator.Invalidf("%s is %s, but %s is %d; ranks count from 0, so give one below %[4]d", v[Rank].Source, v[Rank].Text, v[WorldSize].Source, size)
	}
	return nil
}

// BuiltIn lists the types whose settings are all in the table.
var BuiltIn = []string{"federated", "local", "nccl", "tcp"}

// Nearest returns the choice that is spelled most like word.
func Nearest(word string, choices []string) string {
	return slices.MinFunc(choices, func(a, b string) int {
		return levenshtein.ComputeDistance(word, a) - levenshtein.ComputeDistance(word, b)
	})
}

// Int returns a whole-number setting, or otherwise if it was not given.
func (v Values) Int(name string, otherwise int) int {
	if n, err := strconv.Atoi(v[name].Text); err == nil {
		return n
	}
	return otherwise
}

// Duration returns a time setting, or 0 if it was not given.
func (v Values) Duration(name string) time.Duration {
	d, _ := time.ParseDuration(v[name].Text)
	return d
}

// Texts returns the values without their sources.
func (v Values) Texts() map[string]string {
	texts := map[string]string{}
	for name, value := range v {
		texts[name] = value.Text
	}
	return texts
}

// JobHint returns a setting that shows an intent to train with others, if one was given.
func (v Values) JobHint() (Value, bool) {
	for _, s := range Table {
		if value, ok := v[s.Name]; ok && s.Job {
			return value, true
		}
	}
	return Value{}, false
}
