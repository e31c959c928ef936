"""Prints tables a row at a time, so that a run that is stopped keeps what it has measured."""

import math


def head(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def number(value: float) -> str:
    return "?" if math.isnan(value) else f"{value:,.{0 if value >= 100 else 2}f}"


def time(seconds: float) -> str:
    return f"{number(seconds * 1e6)} μs"
