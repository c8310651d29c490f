package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// InsideNetwork reports whether this process is in a network of its own, which the
// shell script setup has made. If not, it has run the test again in namespaces that
// are, and that vanish with that run.
func InsideNetwork(t *testing.T, setup string) bool {
	const marker = "FEDCOMM_TEST_HOSTS"
	if os.Getenv(marker) != "" {
		return true
	}
	t.Parallel()
	isolated := func(script string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), "unshare", append([]string{"--map-root-user", "--net", "--mount", "sh", "-ec", script, "sh"}, args...)...)
		cmd.Env = append(os.Environ(), marker+"=1")
		return cmd.CombinedOutput()
	}
	if out, err := isolated(setup); err != nil {
		need := fmt.Sprintf("network namespaces, which cannot be made here (%v: %s)", err, out)
		if os.Geteuid() != 0 {
			t.Skip("this test needs " + need) // no setup can grant them
		}
		Missing(t, need)
	}
	out, err := isolated(setup+"\n"+`exec "$@"`, os.Args[0], "-test.v", "-test.timeout=10m", "-test.run=^"+t.Name()+"$")
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}
