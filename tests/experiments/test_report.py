import json
import pathlib
import re

import pytest

from experiments.report import accelerator, pages, results, tables
from neural_assistant import InputError

RESULTS_DIRECTORY = pathlib.Path(__file__).parents[2] / "experiments" / "results"


def test_generated_blocks_match_committed_results():
    blocks, block_names = tables.tables(results.load(RESULTS_DIRECTORY)), set()
    accelerator_result = accelerator.RESULT_FILE.exists() and accelerator.RESULT_FILE.read_text()
    blocks["accelerator"] = accelerator.build_report(json.loads(accelerator_result or "null"))
    for path in pages.list_pages():
        page = path.read_text(encoding="utf-8")
        assert pages.replace_blocks(page, blocks) == page, "run python -m experiments.report"
        block_names.update(re.findall(r"<!-- (\w+) -->", page))
    assert block_names == blocks.keys()


def test_report_averages_seeds_and_rejects_mixed_budgets(tmp_path):
    result = json.loads((RESULTS_DIRECTORY / "paper" / "kb100_seed0.json").read_text())
    for seed, bleu in enumerate((10, 14)):
        (tmp_path / f"kb100_seed{seed}.json").write_text(json.dumps(result | {"bleu": bleu}))
    cells = results.load(tmp_path)
    assert cells["kb100"].format_with_deviation("bleu") == "12.0 ± 2.8"
    assert "| 100 | **yes** | 12.0 [" in tables.tables(cells)["table_2"]
    (tmp_path / "kb100_seed2.json").write_text(json.dumps(result | {"budget": "paper"}))
    with pytest.raises(InputError, match="differ in budget"):
        results.load(tmp_path)
