# SPDX-License-Identifier: MIT
"""Summarise the ratios of interleaved runs."""

import math
import statistics

# Student's t for a two-sided 95% interval, by the number of ratios that the benchmarks take.
STUDENT_T = {8: 2.365, 30: 2.045, 60: 2.001}


def summarise(ratios: list[float], decimals: int = 2) -> str:
    """Format the geometric mean of the ratios, and its 95% confidence interval."""
    logs = [math.log(ratio) for ratio in ratios]
    margin = STUDENT_T[len(logs)] * statistics.stdev(logs) / math.sqrt(len(logs))
    mean, low, high = (math.exp(statistics.mean(logs) + side * margin) for side in (0, -1, 1))
    return f"{mean:5.{decimals}f} ({low:.{decimals}f}-{high:.{decimals}f})"
