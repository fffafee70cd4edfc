//go:build bench

package bench

import (
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"strings"
)

var chartFile = flag.String("chart", "", "draw each ratio against its target in this SVG `file`")

// A point is a row's ratio to its peer, as a multiple of its target. Above 1 is better.
type point struct {
	name  string
	score float64
}

var points []point

func (g target) score(x float64) float64 {
	if g.sign == ">=" {
		return x / g.bound
	}
	return g.bound / x
}

// drawChart gives each case a line, and each of its profiles a dot, on a scale of halves and doubles.
func drawChart() error {
	const width, middle, doubling, pitch, octaves = 760, 460, 90, 22, 3
	var lines []string
	var svg strings.Builder
	for _, p := range points {
		line, _, _ := strings.Cut(p.name, "/")
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
			fmt.Fprintf(&svg, `<text x="170" y="%d" text-anchor="end">%s</text><path d="M180 %dH740" stroke="#eee"/>`+"\n", pitch*len(lines)+24, html.EscapeString(line), pitch*len(lines)+20)
		}
		colour := map[bool]string{true: "#0072b2", false: "#d55e00"}[p.score >= 1]
		fmt.Fprintf(&svg, `<circle cx="%.0f" cy="%d" r="5" fill="%s" opacity="0.7"><title>%s</title></circle>`+"\n",
			middle+doubling*max(-octaves, min(octaves, math.Log2(p.score))), pitch*(slices.Index(lines, line)+1)+20, colour, html.EscapeString(p.name))
	}
	height := pitch*len(lines) + 40
	for i, label := range []string{"8x worse", "4x", "2x", "target", "2x", "4x", "8x better"} {
		x := middle + doubling*(i-octaves)
		fmt.Fprintf(&svg, `<text x="%d" y="20" text-anchor="middle">%s</text>`+"\n", x, label)
	}
	return os.WriteFile(*chartFile, fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/><path d="M%d 28V%d" stroke="#444"/>
%s</svg>
`, width, height, middle, height, &svg), 0o666)
}
