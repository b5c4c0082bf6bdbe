"""How two contenders compare, and how well that is known."""

from math import exp, log, sqrt
from statistics import fmean, stdev

# Student's t for 95%, by degrees of freedom. Between two rows the wider one is taken.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 9: 2.26, 12: 2.18, 15: 2.13, 20: 2.09, 30: 2.04}


def ratio(ours: list[float], theirs: list[float]) -> str:
    """The geometric mean over the rounds that both ran, with its 95% interval. Pairing cancels the lab's drift."""
    logs = [log(a / b) for a, b in zip(ours, theirs)]
    mean = fmean(logs)
    if len(logs) < 2:
        return f"{exp(mean):.2f}"
    margin = T_95[max(row for row in T_95 if row < len(logs))] * stdev(logs) / sqrt(len(logs))
    return f"{exp(mean):.2f} ({exp(mean - margin):.2f} to {exp(mean + margin):.2f})"
