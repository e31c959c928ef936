"""Draws docs/images/speed.svg from the table in docs/performance.md. It needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TABLE = "### `process` at 151,936 × 64"
COLOURS = {"samplers": "#2563b8", "llama.cpp": "#e69f00", "transformers": "#8b8f98"}


def read_rows() -> dict[str, list[float | None]]:
    """For each chain: our milliseconds, and how many times as long each peer takes."""
    section = (DOCS / "performance.md").read_text("utf-8").partition(TABLE)[2].partition("###")[0]
    rows = {}
    for line in re.findall(r"^\| [A-F]\d? \|.*", section, re.M):
        _, chain, time, _, _, *peers = (c.strip(" `") for c in re.split(r"(?<!\\)\|", line)[1:-1])
        number, unit = time.split()
        ratios = [float(cell.split()[0].replace(",", "")) if cell else None for cell in peers]
        rows[chain.replace(r"\|", "|")] = [float(number) / (1000 if unit == "μs" else 1), *ratios]
    return rows


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samplers", "font.size": 10})
    rows = read_rows()
    figure, axes = plt.subplots(figsize=(8, 0.62 * len(rows) + 1), layout="constrained")
    for place, (chain, (ours, *ratios)) in enumerate(rows.items()):
        axes.text(0.1, place - 0.3, chain, family="monospace", fontsize=9)
        times = [ours, *(ratio and ours * ratio for ratio in ratios)]
        axes.hlines(place, ours, max(filter(None, times)), "#d0d3d8", zorder=1)
        for (name, colour), time, ratio in zip(
            COLOURS.items(), times, [None, *ratios], strict=True
        ):
            if time:
                axes.scatter(time, place, 50, colour, label=name if place == 0 else None)
            if ratio:
                axes.annotate(
                    f"{ratio:.3g}×",
                    (time, place),
                    (0, -14),
                    textcoords="offset points",
                    ha="left" if name == "transformers" else "right",
                    fontsize=8,
                )
    axes.set(xscale="log", xlim=(0.09, 4000), ylim=(len(rows) - 0.3, -0.7), yticks=[])
    axes.set_xlabel("Milliseconds for 64 rows of 151,936 logits on one CPU thread (log scale)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / "images" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
