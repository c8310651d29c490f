package report

import (
	"bytes"
	"errors"
	"fmt"
	"html/template"
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// A figure is a chart for the page.
type figure struct {
	SVG     template.HTML
	Caption string
}

// Sizes of charts, in points.
const (
	square vg.Length = 290
	wide   vg.Length = 480
)

// colours stay apart for readers with the common kinds of colour blindness.
var colours = []color.RGBA{{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255}}

// A drawing collects the errors of the charts that are drawn with it.
type drawing struct{ err error }

func newChart(x, y string) *plot.Plot {
	chart := plot.New()
	sans := font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}
	for _, axis := range []*plot.Axis{&chart.X, &chart.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans, sans
		axis.Label.Padding = 4
	}
	chart.Legend.TextStyle.Font = sans
	chart.Legend.Padding = 2
	chart.X.Label.Text, chart.Y.Label.Text = x, y
	return chart
}

// label shortens a user's name to fit a chart.
func label(name string) string { return fmt.Sprintf("%.32s", terminal.Printable(name)) }

func points(curve []assess.Point) (xys plotter.XYs) {
	for _, p := range curve {
		xys = append(xys, plotter.XY(p))
	}
	return xys
}

func (d *drawing) addLine(chart *plot.Plot, name string, curve []assess.Point, colour int, marks bool) {
	if curve == nil {
		return
	}
	line, scatter, err := plotter.NewLinePoints(points(curve))
	if err != nil {
		d.err = errors.Join(d.err, err)
		return
	}
	line.Color, line.Width = colours[colour], 1.5
	chart.Add(line)
	chart.Legend.Add(label(name), line)
	if marks {
		scatter.Color, scatter.Shape = colours[colour], draw.CircleGlyph{}
		chart.Add(scatter)
	}
}

func (d *drawing) addDiagonal(chart *plot.Plot, from, to float64) {
	line, err := plotter.NewLine(plotter.XYs{{X: from, Y: from}, {X: to, Y: to}})
	if err != nil {
		d.err = errors.Join(d.err, err)
		return
	}
	line.Color, line.Dashes = color.Gray{Y: 150}, []vg.Length{3, 3}
	chart.Add(line)
}

func (d *drawing) addBars(chart *plot.Plot, names []string, values plotter.Values, thickness vg.Length) {
	bars, err := plotter.NewBarChart(values, thickness)
	if err != nil {
		d.err = errors.Join(d.err, err)
		return
	}
	bars.Horizontal, bars.Color = true, colours[0]
	bars.LineStyle.Width = 0
	chart.Add(bars)
	chart.NominalY(names...)
	chart.X.Tick.Marker = plot.TickerFunc(percentTicks)
}

// percentTicks are round numbers, where the library's own choice may label only 0 and 25.00.
func percentTicks(_, most float64) (ticks []plot.Tick) {
	step := 10.0
	if most < 10 {
		step = 1
	} else if most < 40 {
		step = 5
	}
	for v := 0.0; v <= most; v += step {
		ticks = append(ticks, plot.Tick{Value: v, Label: fmt.Sprint(v)})
	}
	return ticks
}

func (d *drawing) finish(chart *plot.Plot, width, height vg.Length, caption string) figure {
	const margin = 6
	canvas := vgsvg.New(width, height)
	chart.Draw(draw.Crop(draw.New(canvas), 0, -margin, 0, -margin))
	var out bytes.Buffer
	_, err := canvas.WriteTo(&out)
	d.err = errors.Join(d.err, err)
	_, svg, _ := bytes.Cut(out.Bytes(), []byte("<svg"))
	return figure{template.HTML("<svg" + string(svg)), caption} //nolint:gosec // vgsvg escapes all text
}
