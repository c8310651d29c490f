package dashboard

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

func TestLargeJobShowsThePartiesThatMatter(t *testing.T) {
	job := status.Job{Started: true, Created: time.Now()}
	for rank := range 1000 {
		job.Parties = append(job.Parties, status.Party{Name: fmt.Sprint("p", rank), Joined: true, Connected: true})
	}
	job.Parties[400].Delay, job.Parties[700].AwaitedFor, job.Parties[900].Connected = time.Hour, time.Minute, false
	v := newJobView(job, time.Now())
	got := fmt.Sprint(v.Headline, "; ", v.Parties[0].Name, v.Parties[1].Name, v.Parties[2].Name, "; ", len(v.Parties), "; ", v.Others)
	if want := "Waiting for p900 to reconnect; p900p700p400; 12; 988 more parties"; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
