package training

import (
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost/job"
)

func TestTheSummarySaysWhenARunMostlyWaited(t *testing.T) {
	trained := &job.Trained{Result: mustTrain(t, &party{data: file(rowsFor("binary", 80, 1)), params: testParams()}).Result, Boosting: 10 * time.Second}
	for _, c := range []struct {
		waited         time.Duration
		pipeline, says bool
	}{{8 * time.Second, false, true}, {3 * time.Second, false, false}, {8 * time.Second, true, false}} {
		p := testParams()
		trained.Waited, p.Pipeline = c.waited, c.pipeline
		summary := modelSummary(&job.Result{Params: p, Trained: trained})
		if strings.Contains(summary, "80% of the rounds waiting") != c.says || strings.Contains(summary, "--pipeline") != c.says {
			t.Errorf("%+v: %s", c, summary)
		}
	}
}
