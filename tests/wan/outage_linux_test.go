package wan

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func shell(t *testing.T, script string) string {
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// The plugin is held meanwhile, so that the reset reaches the hub and the next dial does not.
const resetAndUnroute = `
plugin=$(ss -Htp dst $host | sed -E 's/.*pid=([0-9]+).*/\1/')
kill -STOP $plugin
ss -Kt dst $host
ip route add unreachable $host table local
kill -CONT $plugin
`

// No relay stands in the way here. Party 1 dials the hub at a loopback address of
// its own, and the kernel resets that connection and takes its route away.
func TestADirectLinkOutlivesAResetAndAnOutage(t *testing.T) {
	if !testenv.InsideNetwork(t, "ip link set lo up") {
		return
	}
	s := newStudy(t)
	s.rounds = 150
	clean := s.newJob(t, soundLink).train()
	// These mostly wait, so they run at once, whatever -parallel says.
	var all sync.WaitGroup
	defer all.Wait()
	for i, outage := range []time.Duration{5 * time.Second, time.Minute} {
		all.Go(func() {
			t.Run(outage.String(), func(t *testing.T) {
				host := fmt.Sprint("127.0.1.", i+1)
				j := s.newDirectJob(t, [parties]string{"127.0.0.1", host, "127.0.0.1"})
				logged := func() []byte {
					text, _ := os.ReadFile(j.log.Name())
					return text
				}
				var strike sync.WaitGroup
				defer strike.Wait()
				strike.Go(func() {
					for began := time.Now(); !bytes.Contains(logged(), []byte("\nround ")) && time.Since(began) < time.Minute; {
						time.Sleep(time.Millisecond)
					}
					if reset := shell(t, "host="+host+resetAndUnroute); !strings.Contains(reset, host) {
						t.Error("no connection was reset")
					}
					time.Sleep(outage)
					shell(t, "ip route delete unreachable "+host+" table local")
				})
				j.expect(clean)
				for _, pattern := range []string{`the hub has no link to party-1 \(rank 1\).* limit=5m0s`, `the link to the hub is back: after=[\dm.]+s`} {
					if !regexp.MustCompile(pattern).Match(logged()) {
						t.Errorf("nothing in %s matches %q", filepath.Base(j.log.Name()), pattern)
					}
				}
			})
		})
	}
}
