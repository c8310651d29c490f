package training

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// cheaply fails the test if refuse allocates much.
func cheaply(t *testing.T, refuse func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	refuse()
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > 64<<20 {
		t.Errorf("refusing took %d MiB", took>>20)
	}
}

func TestTooManyRowsOverAllPartiesAreRefused(t *testing.T) {
	parties := []*party{labelled("0", "1"), labelled("0", "1")}
	for _, p := range parties {
		p.alter = func(d *boost.Data) { d.Train.Rows = 1 << 29 }
	}
	cheaply(t, func() { mustRefuse(t, parties, "1073741824 rows", "limit is 1073741823") })
}

func TestTooManyClassesAreRefused(t *testing.T) {
	classes := func(format string, from, to int) *party {
		var labels []string
		for i := from; i < to; i++ {
			labels = append(labels, fmt.Sprintf(format, i))
		}
		p := labelled(labels...)
		p.params.Objective = model.Multiclass
		return p
	}
	cheaply(t, func() {
		mustRefuse(t, []*party{classes("c%d", 0, 200), classes("c%d", 100, 256)}, "256 classes", "limit is 255")
		mustRefuse(t, []*party{classes("c%d", 0, 2), classes("c%d", 0, 256)}, "255 classes allowed")
		mustRefuse(t, []*party{classes("%d", 0, 2), classes("%d", 1000, 1256)}, "255 classes allowed")
	})
}

func TestLabelsWeightsAndFlagsPastTheirLimitsAreRefused(t *testing.T) {
	for row, want := range map[string]string{"1,1,-1.1e30": "beyond 1e+30", "1,1.1e20,0": "from 0 to 1e+20", "1,-1,0": "from 0 to", "1,,0": "from 0 to"} {
		p := labelled()
		p.data, p.params.Weight = "x,w,y\n"+row, "w"
		mustRefuse(t, []*party{p}, "line 2", want)
	}
	p := labelled("0", "1")
	p.params.MaxDepth, p.params.MaxBins, p.params.Rounds = 17, 257, 1_000_001
	mustRefuse(t, []*party{p}, "--max-depth must be from 1 to 16", "--max-bins must be from 2 to 256", "--rounds must be from 1 to 1000000")
}
