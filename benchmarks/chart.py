"""Draws what `cpu.py` saved: `python benchmarks/chart.py build/cpu.json docs/images/cpu.svg`."""

import json
import sys
from pathlib import Path

LEFT, LONGEST_BAR, ROW, TOP = 110, 600, 46, 56


def bar(y, ratio, unit, colour):
    return (
        f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="16" fill="{colour}"/>'
        f'<text x="{LEFT + ratio * unit + 5:.0f}" y="{y + 13}">{ratio:.2f}</text>'
    )


def chart(works):
    unit = LONGEST_BAR // max(map(max, works.values()))  # SMG's cost is so many pixels.
    bottom, parts = TOP + ROW * len(works), []
    parts.append(f'<path d="M{LEFT + unit} {TOP - 6}V{bottom}" stroke="#c2410c" stroke-dasharray="4 3"/>')
    parts.append(
        f'<text x="{LEFT + unit}" y="{bottom + 16}" text-anchor="middle" fill="#c2410c">SMG = 1</text>'
    )
    for row, (work, (router, with_shims)) in enumerate(works.items()):
        y = TOP + ROW * row
        parts.append(f'<text x="{LEFT - 10}" y="{y + 22}" text-anchor="end">{work}</text>')
        parts.append(bar(y, router, unit, "#1d4ed8"))
        parts.append(bar(y + 18, with_shims, unit, "#a5b4d4"))
    title = '<tspan fill="#1d4ed8">the router</tspan>, and <tspan fill="#64748b">with both shims</tspan>'
    parts.append(f'<text x="16" y="28" font-size="15">CPU time over SMG\'s, lower is better: {title}</text>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{bottom + 28}" font-family="sans-serif"'
    )
    return "\n".join(
        [f'{head} font-size="13"><rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"]
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(chart(json.loads(Path(sys.argv[1]).read_text())))
