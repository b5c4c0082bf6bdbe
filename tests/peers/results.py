"""A benchmark's samples as a table and as a chart."""

from dataclasses import dataclass
from statistics import median
from xml.sax.saxutils import escape

from ratios import ratio

NAMES = {"upi": "upi", "floor": "Floor", "tofu": "OpenTofu", "playbooks": "Playbooks"}
PHASES = {"up": "Build", "again": "Run again", "plan": "Plan", "status": "Status", "down": "Remove"}


@dataclass(frozen=True)
class Sample:
    contender: str
    phase: str
    seconds: float
    peak_mb: float | None
    cloud_cpu_seconds: float
    requests: int
    writes: int
    logins: int
    requests_by_others: int
    differences: list[str]


def of(samples: list[Sample], phase: str) -> dict[str, list[Sample]]:
    groups = {name: [s for s in samples if (s.contender, s.phase) == (name, phase)] for name in NAMES}
    return {name: group for name, group in groups.items() if group}


def seconds(group: list[Sample]) -> float:
    return median(sample.seconds for sample in group)


def compare(group: list[Sample], other: list[Sample] | None, field: str) -> str:
    if other is None or other is group:
        return ""
    return ratio([getattr(sample, field) for sample in group], [getattr(sample, field) for sample in other])


def table(samples: list[Sample]) -> str:
    """Markdown. Counts are medians too, and memory is the highest seen."""
    head = ["", "", "Runs", "Median s", "Range s", "÷ floor", "÷ upi", "Cloud's CPU s", "÷ floor's"]
    rows = [[*head, "Requests", "Writes", "Logins", "Peak MB"]]
    for phase, title in PHASES.items():
        groups = of(samples, phase)
        for name, group in groups.items():
            times = [sample.seconds for sample in group]
            ratios = [compare(group, groups.get(by), "seconds") for by in ("floor", "upi")]
            ratios.append(f"{median(sample.cloud_cpu_seconds for sample in group):.1f}")
            ratios.append(compare(group, groups.get("floor"), "cloud_cpu_seconds"))
            counts = [f"{median(getattr(s, key) for s in group):g}" for key in ("requests", "writes", "logins")]
            peak = max(sample.peak_mb or 0 for sample in group)
            timing = [str(len(group)), f"{seconds(group):.2f}", f"{min(times):.2f} to {max(times):.2f}"]
            rows.append([title, NAMES[name], *timing, *ratios, *counts, f"{peak:.0f}" if peak else ""])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def remarks(samples: list[Sample]) -> list[str]:
    found = {
        f"{NAMES[s.contender]}, {PHASES[s.phase].lower()}: {len(s.differences)} facts differ, as in `{s.differences[0]}`"
        for s in samples
        if s.differences
    }
    if others := sum(sample.requests_by_others for sample in samples):
        found.add(f"The lab was not quiet: other clients made {others} requests during the timed runs")
    return sorted(found)


def chart(samples: list[Sample], caption: str) -> str:
    """Horizontal bars on one linear scale."""
    width, left, longest_bar, row = 720, 110, 530, 22
    panels = {PHASES[phase]: of(samples, phase) for phase in ("up", "again", "down")}
    longest = max(seconds(group) for groups in panels.values() for group in groups.values())
    shapes, y = [], 8
    for title, groups in panels.items():
        y += row + 4
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{title}</text>')
        for name, group in groups.items():
            y += row
            length = max(1.0, seconds(group) / longest * longest_bar)
            colour = "#1f6feb" if name == "upi" else "#afb8c1"
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{NAMES[name]}</text>',
                f'<rect x="{left}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{left + length + 6:.1f}" y="{y}">{seconds(group):.1f} s</text>',
            ]
    shapes.append(f'<text x="16" y="{y + 30}" font-size="12" fill="#57606a">{escape(caption)}</text>')
    font = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y + 44}" role="img" {font}>',
            f"<title>{escape(caption)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
