"""Prints the tables of a results directory, and saves its plots.

python -m experiments.report                                # updates the docs' tables and plots
python -m experiments.report --results=runs/paper/results   # saves the plots in that directory
"""

import pathlib
import sys

from absl import app, flags

from experiments.report import pages, plots, results, tables
from neural_assistant.errors import InputError

_RESULTS = flags.DEFINE_string(
    "results", None, "A directory of result files. Default: the committed results."
)
_ROOT = pathlib.Path(__file__).parents[2]


def main(_: list[str]) -> None:
    try:
        cells = results.load(_RESULTS.value or _ROOT / "experiments" / "results")
    except InputError as error:
        sys.exit(f"error: {error}")
    blocks = tables.tables(cells)
    print(*blocks.values(), sep="\n\n")
    image_directory = pathlib.Path(_RESULTS.value or _ROOT / "docs" / "images").expanduser()
    if any(f"kb{size}" in cells for size in results.list_kb_sizes(cells)):
        plots.quality(cells).savefig(image_directory / "kb_size_quality.png", dpi=100)
        plots.cost(cells).savefig(image_directory / "kb_size_cost.png", dpi=100)
    if not _RESULTS.value:
        pages.update_pages(blocks)


if __name__ == "__main__":
    app.run(main)
