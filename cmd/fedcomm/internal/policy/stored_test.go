package policy

import (
	"reflect"
	"testing"
	"time"
)

// Never change the file: add another for a new format.
func TestTheStoredPolicyKeepsEveryRule(t *testing.T) {
	got, err := Load("testdata/format-1.toml")
	if err != nil {
		t.Fatal(err)
	}
	want := &Policy{
		Dir: got.Dir, Submitters: []string{"north", "south"}, Results: "out",
		Commands: []string{"train", "cv"}, Flags: []string{"label", "max-depth", "epsilon"},
		MinParties: 4, MinLeafRows: 20, MinCategoryRows: 30, MinColluders: 2, MinSubsample: 0.75,
		MaxEpsilon: 2.5, MaxDelta: 1e-6, MaxFolds: 5, AllowSubsets: true, AllowLeaveSiteOut: true,
		MaxRunsPerDay: 12, MaxJobs: 2, MaxResumes: 1, MaxTime: Duration{90 * time.Minute}, MaxMemory: Size{2 << 30}, MaxThreads: 3,
		Datasets: map[string]Dataset{
			"heart": {
				Path: "heart.xlsx", Valid: "held-out.csv", Sheet: "2025", Encoding: "windows-1252", Decimal: "comma",
				Ignore: []string{"name"}, Rename: map[string]string{"Alter": "age"}, Labels: []string{"disease"}, Weights: []string{"w"},
				Group: "patient", InitModels: []string{"earlier.json"}, AllowExactSums: true,
			},
			"private": {Path: "site.csv", Schema: "study.toml", EpsilonBudget: 3, Ledger: "patients.ledger"},
		},
		Programs: map[string]Program{"xgboost": {Command: []string{"python3", "train.py"}, Parameters: []string{"eta"}}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
