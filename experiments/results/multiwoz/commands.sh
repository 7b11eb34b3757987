#!/usr/bin/env bash
# Makes the results in this folder. From the repository's root: bash commands.sh MULTIWOZ_FOLDER
# It needs the runs of experiments.paper_table_1 and experiments.kb_size_sweep, in runs/paper.
set -euo pipefail
here=$(dirname "$0")

# The bundled model, and the baseline decoded as it is. The examiner's town is synthetic.
neural-assistant evaluate --data_dir="$1" --split=test > "$here/grounded_seed0.json"
neural-assistant evaluate --workdir=runs/paper/transformer_seed0 --samples=16 > "$here/transformer_mbr.json"
neural-assistant evaluate --examine > "$here/town_grounded.json"
neural-assistant evaluate --examine --triples=1000000 > "$here/town_grounded_million.json"
neural-assistant evaluate --examine --workdir=runs/paper/kb28483_seed0 > "$here/town_paper.json"
python -m experiments.grounded_parts --data_dir="$1" > "$here/grounded_parts.jsonl"
python -m experiments.precision --data_dir="$1" > "$here/precision.jsonl"
