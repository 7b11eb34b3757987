"""Runs the unfinished cells of a plan, each in a process of its own."""

import collections
import subprocess
from collections.abc import Sequence

from neural_assistant.data.corpora import load_corpus
from neural_assistant.dialogue.types import Corpus
from neural_assistant.errors import InputError
from neural_assistant.process.console import print_status
from neural_assistant.process.termination import defer_sigterm
from neural_assistant.runs import run_files
from neural_assistant.sweeps.cells import Cell, SweepDirectories, run_cell


def launch_cells(
    plan: Sequence[Cell],
    directories: SweepDirectories,
    command: Sequence[str],
    cell_index: int | None = None,
    dry_run: bool = False,
) -> None:
    """Runs each cell of `plan` that lacks a result.

    Args:
        plan: The cells, in order.
        directories: Where their runs and results go.
        command: Calls this function again when `--cell=INDEX` is appended to it.
        cell_index: The only cell to run, in this process.
        dry_run: Whether only to list the cells.
    """
    if cell_index is not None and cell_index >= len(plan):
        raise InputError(f"cell is {cell_index}, but the indices are 0 to {len(plan) - 1}")
    run_files.require_unreserved("workdir", directories.workdir)
    selected = range(len(plan)) if cell_index is None else [cell_index]
    pending = [index for index in selected if directories.find_pending_evaluations(plan[index])]
    if dry_run:
        for index in selected:
            cell, state = plan[index], "to do" if index in pending else "done"
            after = f" after {cell.source_cell.name}" if cell.source_cell else ""
            print(f"{index:3}  {state:5}  {cell.name:30}{cell.config.steps:6} steps{after}")
    elif not pending:
        print_status(f"nothing is left to do; the results are in {directories.results}")
    elif cell_index is None:
        _validate_corpora(plan)
        _run_cells(plan, pending, directories, command)
    else:
        cell = plan[cell_index]
        corpus = _validate_corpora([c for c in plan if c.config.data == cell.config.data])
        run_cell(cell, directories, corpus)


def _validate_corpora(plan: Sequence[Cell]) -> Corpus:
    """Checks each cell's settings against its corpus. Returns the last cell's corpus."""
    from neural_assistant.models.registry import get_model_family  # A dry run needs no JAX.

    corpora: dict[str, Corpus] = {}
    for cell in plan:
        get_model_family(cell.config)
        if cell.config.data not in corpora:
            corpora[cell.config.data] = load_corpus(cell.config)
        corpus = corpora[cell.config.data]
        cell.config.fit_to_kb(len(corpus.kb))
        corpus.get_split(cell.split)
    return corpus


def _run_cells(
    plan: Sequence[Cell],
    pending: Sequence[int],
    directories: SweepDirectories,
    command: Sequence[str],
) -> None:
    """Runs each cell in a subprocess, which isolates its peak memory and its failure."""
    queue, postponed, failed = collections.deque(pending), set(), []
    while queue:
        cell = plan[index := queue.popleft()]
        if index not in postponed and directories.is_running(cell):
            postponed.add(index)  # Another launcher is running it.
            queue.append(index)
        elif directories.find_pending_evaluations(cell):
            print_status(f"cell {index}: {cell.name}")
            if exit_status := run_subprocess([*command, f"--cell={index}"]):
                print_status(f"cell {index} FAILED with status {exit_status}; continuing")
                failed.append(f"{index} ({cell.name})")
    if failed:
        raise InputError(f"these cells failed, and the same command retries: {', '.join(failed)}")
    print_status(f"the results are in {directories.results}")


def run_subprocess(command: Sequence[str]) -> int:
    """Returns the exit status of `command`. On SIGTERM, forwards it, waits, and then exits."""
    process = None

    def forward_signal() -> None:
        if process:
            process.terminate()

    with defer_sigterm(forward_signal) as is_terminating:
        process = subprocess.Popen(command)
        try:
            if is_terminating.is_set():  # The signal arrived while the process was starting.
                forward_signal()
            return process.wait()
        finally:
            process.kill()  # After KeyboardInterrupt; it has no effect on a finished process.
