package policy

import (
	"strings"
	"testing"
)

const (
	who   = "submitters = ['a']\n"
	heart = "[datasets.heart]\npath = 'site.csv'\nallow_exact_sums = true\n"
)

func TestAMistakeInAPolicyIsNamed(t *testing.T) {
	const sharing = "[datasets.a]\nledger = 'l'\nepsilon_budget = 1\n[datasets.b]\nledger = './l'\n"
	for text, want := range map[string]string{
		heart: "lists no submitter",
		who:   "offers nothing",
		who + "[datasets.heart]\npath = 'site.csv'":                     "allows nothing",
		who + "[datasets.heart]\npath = 'site.csv'\nepsilon_budget = 1": "needs a schema",
		who + heart + "epsilon_budget = 1":                              "protects nothing",
		who + heart + "epsilon_budget = nan":                            "epsilon_budget must be from",
		who + sharing + "epsilon_budget = 2":                            "shares its ledger",
		who + heart + "ignored = ['name']":                              "did you mean ignore?",
		who + heart + "min_leaf_rows = 20":                              "holds for the whole site",
		who + "ignore = ['name']\n" + heart:                             "belongs to a data set",
		who + "min_leaf_row = 20\n" + heart:                             "did you mean min_leaf_rows?",
		who + heart + "ignore = ['name']\nIgnore = ['mrn']":             "did you mean ignore?",
		who + "Submitters = ['b']\n" + heart:                            "did you mean submitters?",
		who + heart + "ignore = ['mrn']\ngroup = 'MRN'":                 "also as a label, a weight or the group",
		who + "min_subsample = nan\n" + heart:                           "from 0 to 1",
		who + "max_epsilon = nan\n" + heart:                             "above 0",
		who + "min_parties = 0\n" + heart:                               "at least 1",
		who + "max_time = 60\n" + heart:                                 `such as "30m"`,
		who + "max_memory = 4\n" + heart:                                `such as "4GiB"`,
		who + "flags = ['data']\n" + heart:                              "no submitter can send",
		who + "commands = ['predict']\n" + heart:                        "choose from",
		who + "[datasets.'../x']\npath = 'x'":                           "cannot be a name",
		who + "[programs.p]\ncommand = []":                              "needs a command",
		who + "[dataset.heart]\npath = 'x'":                             "did you mean datasets?",
		who + heart + "labels = 'disease'":                              "write a list in brackets",
		who + "[datasets.heart]\npath = site.csv":                       "put straight quotes around text",
		who + "results = “results”\n" + heart:                           "put straight quotes around text",
		who + "min_parties = '3'\n" + heart:                             "none around a number",
		who + heart + strings.Repeat("#", maxBytes):                     "over 256 KiB",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s\ngives %v, not %q", text, err, want)
		}
	}
	if _, err := parse(who + "[datasets.Heart]\npath = 'x'\nallow_exact_sums = true\nrename = { Alter = 'age' }"); err != nil {
		t.Errorf("with capitals in the site's own names: %v", err)
	}
	if _, err := parse("\uFEFF" + strings.ReplaceAll(who+heart, "\n", "\r\n")); err != nil {
		t.Errorf("as Notepad saves it: %v", err)
	}
}

func TestTheExplanationWarnsThatTheLabelMayBeKeptBack(t *testing.T) {
	const private = who + "[datasets.heart]\npath = 'site.csv'\nschema = 'study.toml'\nallow_exact_sums = true\n"
	for text, want := range map[string]bool{private: true, private + "labels = ['disease']": false} {
		p, err := parse(text)
		if err != nil {
			t.Fatal(err)
		}
		got := p.Explain("here", map[string]*Profile{"heart": {Withheld: []string{"ca", "thal"}}})
		if strings.Contains(got, "no job can train on it") != want {
			t.Errorf("%s\nis explained as:\n%s", text, got)
		}
	}
}

func FuzzPolicy(f *testing.F) {
	f.Add(who + "max_time = '1h'\nmax_memory = '1GiB'\n" + heart + "rename = { a = 'b' }\n[programs.p]\ncommand = ['x']")
	f.Add(who + "[datasets.d]\npath = 'p'\nschema = 's'\nepsilon_budget = 3.0")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parse(text)
		if err != nil {
			return
		}
		profiles := map[string]*Profile{}
		for name, d := range p.Datasets {
			profiles[name] = new(Profile)
			if d.AllowExactSums == (d.EpsilonBudget > 0) || strings.Contains(name, "/") {
				t.Fatalf("the data set %q passed: %+v", name, d)
			}
		}
		if strings.ContainsAny(p.Explain("here", profiles), "\x1b\r") {
			t.Fatal("the explanation can drive a terminal")
		}
	})
}
