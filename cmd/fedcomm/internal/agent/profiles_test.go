package agent

import (
	"errors"
	"testing"
)

func TestAFileThatCannotBeReadIsReportedInThePolicysTerms(t *testing.T) {
	for stderr, want := range map[string]string{
		"fedcomm: no column is named x\n": "no column is named x",
		"fedcomm: give --decimal comma\n": "give --decimal comma; in the policy, --decimal is the data set's key decimal",
		"fatal error: out of memory\n":    "fatal error: out of memory (exit status 2)",
	} {
		if got := inspectionError(stderr, errors.New("exit status 2")); got.Error() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
