"""Draws what `cpu.py` saved: `python benchmarks/chart.py build/cpu.json docs/images/cpu.svg`."""

import json
import sys
from pathlib import Path

LEFT, UNIT, ROW, TOP = 110, 180, 46, 56  # UNIT: the pixels of SMG's cost


def bar(x, y, ratio, colour):
    end = x + ratio * UNIT
    return (
        f'<rect x="{x}" y="{y}" width="{ratio * UNIT:.0f}" height="16" fill="{colour}"/>'
        f'<text x="{end + 5:.0f}" y="{y + 13}">{ratio:.2f}</text>'
    )


def chart(figures):
    bottom, parts = TOP + ROW * len(figures), []
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{bottom}" stroke="#c2410c" stroke-dasharray="4 3"/>')
    parts.append(
        f'<text x="{LEFT + UNIT}" y="{bottom + 16}" text-anchor="middle" fill="#c2410c">SMG = 1</text>'
    )
    for row, (work, costs) in enumerate(figures.items()):
        cost = costs.pop("thinkrelay")
        best, y = min(peer["router"] for peer in costs.values()), TOP + ROW * row
        parts.append(f'<text x="{LEFT - 10}" y="{y + 22}" text-anchor="end">{work}</text>')
        parts.append(bar(LEFT, y, cost["router"] / best, "#1d4ed8"))
        parts.append(bar(LEFT, y + 18, cost["with_shims"] / best, "#a5b4d4"))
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
