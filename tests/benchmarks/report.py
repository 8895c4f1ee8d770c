"""Markdown tables, and the bars in them."""

import operator

BAR_COLUMNS = ("Bar", "Holds")
missed = []
"""The bars that did not hold in this process."""


def table(title, head, rows):
    """Prints each row as soon as it is measured."""
    print(f"### {title}\n\n| {' | '.join(head)} |\n|---|{'--:|' * (len(head) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print(flush=True)


def scaling(title, cases):
    """Each case is its usual size and a function that times a given size. Ten times that size is timed too."""
    head = ["Case", "Size", "Seconds", "CPU", "MB", "Seconds at 10x", "CPU", "MB"]
    rows = ([name, f"{size:,}", *cost(run(size)), *cost(run(10 * size))] for name, (size, run) in cases.items())
    table(title, head, rows)


def costs(title, timings):
    table(title, ["Case", "Seconds", "CPU", "MB"], ([name, *cost(timing)] for name, timing in timings.items()))


def at_least(value, bar, unit="x"):
    """The cells of the value, its bar and whether it holds. A value of None could not be measured."""
    return _judge(value, bar, unit, operator.ge, "≥")


def at_most(value, bar, unit="x"):
    return _judge(value, bar, unit, operator.le, "≤")


def ratio(value):
    return "failed" if value is None else f"{value:.2f}x"


def figures(timings, names, field="seconds", digits=3):
    return [f"{getattr(timings[name], field):.{digits}f}" if name in timings else "failed" for name in names]


def cost(timing):
    """The cells of seconds, CPU seconds and megabytes."""
    return [f"{timing.seconds:.3f}", f"{timing.cpu_seconds:.2f}", f"{timing.megabytes:.0f}"]


def _judge(value, bar, unit, compare, sign):
    holds = value is not None and compare(value, bar)
    if not holds:
        missed.append(bar)
    digits = 2 if unit == "x" else 1
    shown = "failed" if value is None else f"{value:.{digits}f}{unit}"
    return [shown, f"{sign} {bar}{unit}", "yes" if holds else "**no**"]
