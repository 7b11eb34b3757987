"""Table 2 of the paper: quality against KB size, with and without distant supervision.

python -m experiments.kb_size_sweep --kb_sizes=100,2000,5000,8000,12000,13000,28483

Every size below the whole KB LEAKS, since the reference response selects its positive triples.
docs/reproduction.md has the budgets, the times and the results.
"""

import dataclasses

from absl import flags

from experiments import budgets, launch
from experiments.budgets import Budget
from neural_assistant.errors import InputError
from neural_assistant.sweeps.cells import Cell

TUNED_ALPHA = 0.5  # On dev, by experiments.paper_table_1.
_TRANSFER_KB_SIZE = 5000  # The cell of this size is also evaluated with the whole KB.


def list_cells(budget: Budget, sizes: list[int]) -> list[Cell]:
    """Returns a cell for each KB size, and one with distant supervision unless alpha is 1."""
    alpha, source = budget.overrides.get("alpha", TUNED_ALPHA), budget.build_shared_cell()
    plan = []
    for size in sizes:
        cell = budget.build_cell(f"kb{size}", source, kb_size=size)
        if size == _TRANSFER_KB_SIZE:
            whole_kb: dict[str, dict[str, str]] = {f"kb{size}_tested_whole_seed{budget.seed}": {}}
            cell = dataclasses.replace(cell, evaluations={**cell.evaluations, **whole_kb})
        plan.append(cell)
        if alpha < 1:
            plan.append(budget.build_cell(f"kb{size}_distant", source, kb_size=size, alpha=alpha))
    return plan


def _build_plan() -> list[Cell]:
    sizes, seed_budgets = launch.parse_number_list("kb_sizes"), budgets.read_budgets()
    if seed_budgets[0].overrides.get("alpha", 0) > 1:
        raise InputError("alpha must be from 0 to 1; 1 leaves out distant supervision")
    pretraining_cells = [
        cell
        for budget in seed_budgets
        if budget.uses_pretraining
        for cell in (budget.build_reader_cell(), budget.build_shared_cell())
    ]
    return pretraining_cells + [
        cell for budget in seed_budgets for cell in list_cells(budget, sizes)
    ]


if __name__ == "__main__":
    budgets.define_flags()
    flags.DEFINE_list("kb_sizes", "100,2000,5000,8000,12000,13000,28483", "Triples in each cell.")
    launch.main(_build_plan)
