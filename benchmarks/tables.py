"""Prints figures as Markdown tables, in the form that docs/benchmarks.md has."""

from collections.abc import Sequence
from statistics import median


def print_header(*headings: str) -> None:
    """Start a table, after a blank line."""
    print()
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells: object) -> None:
    """Print one row at once, since the next may be minutes away."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def with_range(value: float, low: float, high: float, number_format: str) -> str:
    """Write a figure and its range, as in `1.3 (0.9 to 1.5)`."""
    return f"{value:{number_format}} ({low:{number_format}} to {high:{number_format}})"


def median_and_range(values: Sequence[float], number_format: str = ",.0f") -> str:
    """Write the median of some rounds' figures, with the lowest and the highest."""
    return with_range(median(values), min(values), max(values), number_format)


def ratio_by_round(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """Write the median and range of each round's own ratio, in which the machine's changing speed mostly cancels."""
    ratios = [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]
    return median_and_range(ratios, ".2f")
