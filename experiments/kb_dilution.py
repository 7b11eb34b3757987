"""Scores the paper's model with more triples than it was trained with, on 5% of dev.

python -m experiments.kb_dilution --workdirs=runs/paper/kb5000_seed0,runs/paper/kb28483_seed0

Prints a line of JSON for the first run at each sampled size (these LEAK), and then one for each run
with the whole KB, including the fraction of its attention that is on the history.
Takes three minutes on one core.
"""

import dataclasses
import json
import statistics

from absl import app, flags, logging

from neural_assistant import Assistant, runtime
from neural_assistant.data.corpora import load_corpus
from neural_assistant.evaluation import evaluate
from neural_assistant.runs.run import Run

_WORKDIRS = flags.DEFINE_list("workdirs", None, "Runs of the paper's model.", required=True)
_DATA_DIR = flags.DEFINE_string("data_dir", None, "MultiWOZ's directory or zip. Default: download.")


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    runtime.configure()
    runs = list(map(Run.open, _WORKDIRS.value))
    full_corpus = load_corpus(runs[0].config.for_inference(data_dir=_DATA_DIR.value))
    dialogues = full_corpus.get_split("dev")[::20]
    corpus = dataclasses.replace(full_corpus, splits={"dev": dialogues})
    for size in (5000, 13_000, len(corpus.kb) - 1):
        scored = evaluate(runs[0], corpus, "dev", runs[0].config.for_inference(kb_size=size))[1]
        print(json.dumps({"run": runs[0].path.name, "kb_size": size, **scored.scores}))
    for run in runs:
        compute_map = Assistant(run, corpus.kb).attention
        maps = (compute_map([dialogue.turns[0].user]) for dialogue in dialogues)
        fraction = statistics.fmean(
            sum(weight for _, weight in attention.history) for attention in maps
        )
        metrics = evaluate(run, corpus, "dev")[1].scores | {"history_share": round(fraction, 3)}
        print(json.dumps({"run": run.path.name, "kb_size": "all", **metrics}))


if __name__ == "__main__":
    app.run(main)
