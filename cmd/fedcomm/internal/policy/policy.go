// Package policy reads a site's policy, explains it, and decides what it allows.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/dustin/go-humanize"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/zcdp"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
)

const maxBytes = 256 << 10

var validName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._-]{0,62}$`)

// Policy is a site's policy file. Its paths start from Dir.
type Policy struct {
	Dir string `toml:"-"`

	Submitters []string `toml:"submitters"`
	Results    string   `toml:"results"`
	Commands   []string `toml:"commands"`
	Flags      []string `toml:"flags"` // nil allows all that travel

	MinParties        int     `toml:"min_parties"`
	MinLeafRows       int     `toml:"min_leaf_rows"`
	MinCategoryRows   int     `toml:"min_category_rows"`
	MinColluders      int     `toml:"min_colluders"`
	MinSubsample      float64 `toml:"min_subsample"`
	MaxEpsilon        float64 `toml:"max_epsilon"`
	MaxDelta          float64 `toml:"max_delta"`
	MaxFolds          int     `toml:"max_folds"`
	AllowSubsets      bool    `toml:"allow_subsets"`
	AllowLeaveSiteOut bool    `toml:"allow_leave_site_out"`

	MaxRunsPerDay int      `toml:"max_runs_per_day"`
	MaxJobs       int      `toml:"max_jobs"`
	MaxResumes    int      `toml:"max_resumes"`
	MaxTime       Duration `toml:"max_time"`
	MaxMemory     Size     `toml:"max_memory"`
	MaxThreads    int      `toml:"max_threads"` // 0 is one for each core

	Datasets map[string]Dataset `toml:"datasets"`
	Programs map[string]Program `toml:"programs"`
}

// Dataset is a table that a site offers.
type Dataset struct {
	Path     string            `toml:"path"`
	Valid    string            `toml:"valid"`
	Schema   string            `toml:"schema"`
	Ignore   []string          `toml:"ignore"`
	Rename   map[string]string `toml:"rename"`
	Sheet    string            `toml:"sheet"`
	Encoding string            `toml:"encoding"`
	Decimal  string            `toml:"decimal"`

	Labels     []string `toml:"labels"`
	Weights    []string `toml:"weights"`
	Group      string   `toml:"group"`
	InitModels []string `toml:"init_models"`

	AllowExactSums bool    `toml:"allow_exact_sums"`
	EpsilonBudget  float64 `toml:"epsilon_budget"`
	Ledger         string  `toml:"ledger"`
}

// Program is a command that a site has installed itself.
type Program struct {
	Command    []string `toml:"command"`
	Parameters []string `toml:"parameters"` // nil allows any
}

// Duration is written with a unit, since a bare number could mean any.
type Duration struct{ time.Duration }

// UnmarshalText reads a time such as 90m.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	if err != nil || d.Duration <= 0 || d.Duration > 365*24*time.Hour {
		return errors.New(`give a time of up to a year, such as "30m" or "2h"`)
	}
	return nil
}

// Size is an amount of memory.
type Size struct{ Bytes int64 }

// UnmarshalText reads a size such as 4GiB.
func (s *Size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || bytes < 512<<20 || bytes > 1<<50 {
		return errors.New(`give a size from "512MiB" up, such as "4GiB"`)
	}
	s.Bytes = int64(bytes)
	return nil
}

func defaults() *Policy {
	return &Policy{
		Results: "results", Commands: slices.Clone(invite.Commands),
		MinParties: 3, MinLeafRows: 10, MinCategoryRows: 10, MinSubsample: 0.5, MaxFolds: 10,
		MinColluders: 1, MaxEpsilon: 10, MaxDelta: 1e-5,
		MaxRunsPerDay: 50, MaxJobs: 1, MaxResumes: 3, MaxTime: Duration{time.Hour}, MaxMemory: Size{4 << 30},
	}
}

// Load reads a policy file.
func Load(path string) (*Policy, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w; check --policy", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w; check --policy", err)
	}
	p, err := parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("policy %s: %w", path, err)
	}
	p.Dir, err = filepath.Abs(filepath.Dir(path))
	return p, err
}

func parse(text string) (*Policy, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it is over %d KiB; check that it is the right file", maxBytes>>10)
	}
	p := defaults()
	meta, err := toml.Decode(text, p)
	if err != nil {
		return nil, withRemedy(err)
	}
	for _, key := range meta.Undecoded() {
		return nil, unknownKey(key)
	}
	for _, key := range meta.Keys() {
		if miscased(key) {
			return nil, unknownKey(key)
		}
	}
	return p, p.check()
}

// withRemedy says how to write what the decoder refused. The decoder tells its errors apart only by their text.
func withRemedy(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "destination has type slice"):
		return fmt.Errorf(`%w; write a list in brackets, even of one name, as in ["disease"]`, err)
	case strings.Contains(text, "expected value"), strings.Contains(text, "incompatible types"):
		return fmt.Errorf(`%w; put straight quotes around text, as in "site.csv", and none around a number, true or false`, err)
	}
	return err
}

// miscased finds a key such as Ignore, which the decoder takes for ignore, so that one would silently replace the other.
func miscased(key toml.Key) bool {
	const depthOfEntries = 3 // as in datasets.NAME.ignore; the site chooses the names at other depths
	entry := len(key) >= depthOfEntries && key[2] != strings.ToLower(key[2])
	return entry || key[0] != strings.ToLower(key[0])
}

func keysOf[T any]() (keys []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		keys = append(keys, field.Tag.Get("toml"))
	}
	return keys
}

// unknownKey is an error, since a misspelt rule would otherwise allow what it was meant to refuse.
func unknownKey(key toml.Key) error {
	name, known := key[len(key)-1], keysOf[Policy]()
	switch {
	case len(key) > 1 && !slices.Contains(known, key[0]): // as in [dataset.heart]
		return unknownKey(key[:1])
	case len(key) > 1 && slices.Contains(known, name):
		return fmt.Errorf("%q holds for the whole site; move it above the first line in [brackets]", name)
	case len(key) == 1 && slices.Contains(keysOf[Dataset](), name):
		return fmt.Errorf("%q belongs to a data set; move it under [datasets.NAME]", name)
	case len(key) > 1 && key[0] == "datasets":
		known = keysOf[Dataset]()
	case len(key) > 1 && key[0] == "programs":
		known = keysOf[Program]()
	}
	return fmt.Errorf("%.200q is unknown; did you mean %s?", key.String(), settings.Nearest(fmt.Sprintf("%.40s", strings.ToLower(name)), known)) //nolint:staticcheck // it is a question
}

func (p *Policy) check() error {
	var problems []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	require(len(p.Submitters) > 0, `it lists no submitter; name parties of the roster, as in submitters = ["st-marys"]`)
	require(len(p.Datasets)+len(p.Programs) > 0, "it offers nothing; add [datasets.NAME] or [programs.NAME]")
	require(p.Results != "", "results must name a folder")
	require(min(p.MinParties, p.MinLeafRows, p.MinCategoryRows, p.MinColluders, p.MaxRunsPerDay, p.MaxJobs) >= 1,
		"min_parties, min_leaf_rows, min_category_rows, min_colluders, max_runs_per_day and max_jobs must be at least 1")
	require(min(p.MaxFolds, p.MaxResumes, p.MaxThreads) >= 0, "max_folds, max_resumes and max_threads cannot be negative")
	require(max(p.MaxJobs, p.MaxThreads) <= 1024, "max_jobs and max_threads can be at most 1024")
	require(p.MinSubsample >= 0 && p.MinSubsample <= 1, "min_subsample must be from 0 to 1")
	require(p.MaxEpsilon > 0 && !math.IsInf(p.MaxEpsilon, 0), "max_epsilon must be a number above 0")
	require(p.MaxDelta > 0 && p.MaxDelta < 1, "max_delta must be above 0 and below 1")
	for _, command := range p.Commands {
		require(slices.Contains(invite.Commands, command), "commands lists %.40q; choose from %s", command, roster.ListNames(invite.Commands))
	}
	for _, flag := range p.Flags {
		require(invite.Travels(flag), `flags lists %.40q, which no submitter can send; write names such as "max-depth"`, flag)
	}
	budgets := map[string]float64{} // by ledger
	const nameRule = "%.70q cannot be a name; use at most 63 letters, digits, dots, hyphens and underscores"
	for _, name := range slices.Sorted(maps.Keys(p.Datasets)) {
		d := p.Datasets[name]
		require(validName.MatchString(name), nameRule, name)
		require(d.Path != "", "datasets.%s needs a path", name)
		require(!strings.Contains(p.Results+d.Path+d.Valid+d.Schema+d.Ledger, "{rank}"), "datasets.%s: a policy's paths cannot hold {rank}", name)
		require(d.Decimal == "" || d.Decimal == "point" || d.Decimal == "comma", `datasets.%s: decimal must be "point" or "comma"`, name)
		require(ledger.Ledger{Budget: d.EpsilonBudget}.Validate() == nil, "datasets.%s: epsilon_budget must be from %v to %v", name, zcdp.MinEpsilon, zcdp.MaxEpsilon)
		if d.EpsilonBudget > 0 {
			file := p.LedgerFile(name)
			budgets[file] = cmp.Or(budgets[file], d.EpsilonBudget)
			require(budgets[file] == d.EpsilonBudget, "datasets.%s shares its ledger with a data set that has another epsilon_budget; give them the same", name)
		}
		require(d.AllowExactSums || d.EpsilonBudget > 0, "datasets.%s allows nothing; give it allow_exact_sums = true, or an epsilon_budget", name)
		require(!d.AllowExactSums || d.EpsilonBudget == 0, "datasets.%s allows exact sums, beside which an epsilon_budget protects nothing; remove one", name)
		require(d.EpsilonBudget == 0 || d.Schema != "", "datasets.%s has an epsilon_budget, so it needs a schema", name)
		for _, column := range d.Ignore {
			used := frame.Find(slices.Concat(d.Labels, d.Weights, []string{d.Group}), column) >= 0
			require(!used, "datasets.%s has %.70q under ignore, and also as a label, a weight or the group; remove one", name, column)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Programs)) {
		require(validName.MatchString(name), nameRule, name)
		require(len(p.Programs[name].Command) > 0, `programs.%s needs a command, as in command = ["python3", "train.py"]`, name)
	}
	return errors.Join(problems...)
}

// CheckRoster refuses a submitter that is no party.
func (p *Policy) CheckRoster(r *roster.Roster) error {
	for _, name := range p.Submitters {
		if r.Place(name) < 0 {
			return fmt.Errorf("the policy's submitters name %.70q, which is not a party in the roster; choose from %s", name, roster.ListNames(r.Names()))
		}
	}
	return nil
}

// Lists reports whether a party may submit.
func (p *Policy) Lists(submitter string) bool {
	return slices.ContainsFunc(p.Submitters, func(name string) bool { return strings.EqualFold(name, submitter) })
}

// Path returns the full form of one of the policy's paths.
func (p *Policy) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(p.Dir, path)
}

// LedgerFile is where a data set's spending of its budget is kept.
func (p *Policy) LedgerFile(dataset string) string {
	if own := p.Datasets[dataset].Ledger; own != "" {
		return p.Path(own)
	}
	return filepath.Join(p.Path(p.Results), dataset+".ledger")
}
