package training

import (
	"fmt"
	"math"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// marginsAt trains on rows of "a,w,y", and returns each output's margin where a is 0 and where it is 1.
// For poisson, w is the exposure.
func marginsAt(t *testing.T, objective model.Objective, bits int, row func(i int) (a, w, y int)) [][]float32 {
	data := []byte("a,w,y\n")
	for i := range 5000 {
		a, w, y := row(i)
		data = fmt.Appendf(data, "%d,%d,%d\n", a, w, y)
	}
	p := defaults()
	p.Objective, p.Label, p.Weight, p.Rounds, p.LearningRate, p.GradientBits = objective, "y", "w", 40, 0.3, bits
	if objective == model.Poisson {
		p.Weight, p.Exposure = "", "w"
	}
	m := mustTrain(t, &party{data: string(data), params: p}).Model
	margins := make([][]float32, m.Outputs())
	for k := range margins {
		margins[k] = make([]float32, 2)
	}
	m.Margins(margins, [][]float32{{0, 1}})
	return margins
}

// lightRows has that many rows of weight 1, of which nine in ten are positive, and heavy ones of which half are.
func lightRows(light, heavyWeight int) func(int) (a, w, y int) {
	return func(i int) (a, w, y int) {
		if i < light {
			return 1, 1, exactmath.Bit(i%10 > 0)
		}
		return 0, heavyWeight, i % 2
	}
}

func TestLightRowsAreLearntHoweverFewAndLight(t *testing.T) {
	for objective, want := range map[model.Objective]float64{model.Binary: math.Log(9), model.Regression: 0.9} {
		for _, c := range [][2]int{{400, 1000}, {50, 1000}, {20, 1e9}} {
			got := marginsAt(t, objective, params.Auto, lightRows(c[0], c[1]))[0][1]
			if math.Abs(float64(got)/want-1) > 0.05 {
				t.Errorf("%s: %d rows that weigh 1 in %d have the margin %g, want %g", objective, c[0], c[1], got, want)
			}
		}
	}
}

func TestSmallGradientsAreLearntAsFullOnes(t *testing.T) {
	for objective, row := range map[model.Objective]func(int) (a, w, y int){
		model.Multiclass: func(i int) (a, w, y int) { // a rare class
			if i == 0 {
				return 0, 10, 2
			}
			return i % 2, 10, i / 2 % 2
		},
		model.Poisson: func(i int) (a, w, y int) { // a few short exposures
			if i < 100 {
				return 1, 1, exactmath.Bit(i%5 == 0)
			}
			return 0, 100_000, 2000 + i%2*2000
		},
	} {
		got, want := marginsAt(t, objective, params.Auto, row), marginsAt(t, objective, 24, row)
		for k := range want {
			for a := range want[k] {
				if math.Abs(float64(got[k][a]-want[k][a])) > 0.25 {
					t.Errorf("%s: output %d has the margin %g at a=%d, and %g with full gradients", objective, k, got[k][a], a, want[k][a])
				}
			}
		}
	}
}
