"""The grounded model on SMD, CamRest676 and single-domain MultiWOZ, by those papers' metrics.

python -m experiments.published_benchmarks --data_root=DIR

DIR holds kvret/, camrest676/ and multiwoz_single_domain/. A dialogue's own KB LEAKS in the last
two, as it does for the published systems. docs/benchmarks.md has the times and the results.
"""

import pathlib

from absl import flags

from experiments import launch
from neural_assistant.config import BENCHMARKS, Config
from neural_assistant.sweeps.cells import Cell

_DIRECTORY_NAMES = {"smd": "kvret", "camrest": "camrest676"}


def _build_cell(data: str, seed: int) -> Cell:
    data_dir = pathlib.Path(flags.FLAGS.data_root).expanduser().absolute() / _DIRECTORY_NAMES.get(
        data, data
    )
    settings = launch.get_flag_settings() | {"data": data, "data_dir": str(data_dir), "seed": seed}
    evaluations: dict[str, dict[str, bool]] = {f"{data}_seed{seed}": {}}
    if data != "smd":
        evaluations[f"{data}_whole_seed{seed}"] = {"whole_kb": True}
    config = Config.from_preset("grounded", **settings)
    return Cell(f"{data}_seed{seed}", config, evaluations, "two_cores")


def _build_plan() -> list[Cell]:
    names = dict.fromkeys(flags.FLAGS.benchmarks)
    return [_build_cell(data, seed) for seed in launch.parse_number_list("seeds") for data in names]


if __name__ == "__main__":
    launch.define_flags("runs/benchmarks", "0,1,2", fixed=("data", "data_dir", "whole_kb"))
    flags.DEFINE_string(
        "data_root", None, "The parent of the benchmarks' directories.", required=True
    )
    flags.DEFINE_list("benchmarks", list(BENCHMARKS), "The benchmarks to run.")
    flags.register_validator(
        "benchmarks",
        lambda names: bool(names) and set(names) <= set(BENCHMARKS),
        f"choose from {', '.join(BENCHMARKS)}",
    )
    launch.main(_build_plan)
