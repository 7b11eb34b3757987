"""Table 1 of the paper, its belief-state F1, and the choice of alpha on dev.

python -m experiments.paper_table_1

The oracle and the weak positives LEAK. docs/reproduction.md has the budgets and the results.
"""

import dataclasses

from absl import flags

from experiments import budgets, launch
from experiments.budgets import Budget
from neural_assistant.sweeps.cells import Cell

_ALPHA_KB_SIZE = 2000  # The largest that the paper found to work well.
# These two cells differ most from their pretraining runs, so they use more steps and a higher rate.
_ORACLE = {"learning_rate": 0.004, "buckets": 4, "steps": 1500}
_BELIEF = _ORACLE | {"steps": 500, "max_target": 128}


def list_cells(budget: Budget) -> list[Cell]:
    """Returns the cells with no KB, the oracle and weak positives, and the belief-state cell."""
    return [
        budget.build_transformer_cell(),
        budget.build_cell("oracle", budget.build_shared_cell(), _ORACLE, kb_mode="oracle"),
        budget.build_cell("weak", budget.build_reader_cell(), kb_mode="weak"),
        budget.build_cell(
            "belief", budget.build_transformer_cell(), _BELIEF, kb_mode="none", task="belief"
        ),
    ]


def _build_plan() -> list[Cell]:
    seed_budgets = budgets.read_budgets()
    tuning = [
        seed_budgets[0].build_cell(
            f"alpha{alpha}",
            seed_budgets[0].build_shared_cell(),
            kb_size=_ALPHA_KB_SIZE,
            alpha=alpha,
        )
        for alpha in launch.parse_number_list("alphas", float)
    ]
    dev_cells = [dataclasses.replace(cell, split="dev") for cell in tuning]
    return dev_cells + [cell for budget in seed_budgets for cell in list_cells(budget)]


if __name__ == "__main__":
    budgets.define_flags()
    flags.DEFINE_list("alphas", "0.1,0.5,0.8", "The weights of generation to try on dev.")
    launch.main(_build_plan)
