import json
from pathlib import Path

import numpy as np
import pytest

from spherecluster.senses import DatetimeSenses
from spherecluster.senses.formats import storage


@pytest.mark.parametrize("fixture", ["model", "article"])
def test_a_loaded_model_predicts_the_same(request, fixture, sentences, tmp_path):
    model = request.getfixturevalue(fixture)
    model.save(tmp_path / "model")
    assert list(DatetimeSenses.load(tmp_path / "model").label(sentences)) == list(
        model.label(sentences)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("method", ["default", "article"])
def test_version_1_files_load(method):
    """These were fitted on the synthetic corpus. Never regenerate them."""
    model = DatetimeSenses.load(Path(__file__).with_name(f"version_1_{method}.npz"))
    texts = ["We are fully booked Friday.", "Are you available Friday for a quick call?"]
    assert [model.predict(text)[0].label for text in texts] == ["inadmissible", "admissible"]


def test_model_file_omits_rare_corpus_words(sentences, tmp_path):
    DatetimeSenses().fit([*sentences, "The passphrase is xyzzy until Friday"]).save(tmp_path / "m")
    header = json.dumps(storage.read_model(tmp_path / "m")[0])
    assert "left:until" in header
    assert "xyzzy" not in header


def test_deeply_nested_header_is_rejected(tmp_path):
    np.savez(tmp_path / "model.npz", header=np.frombuffer(b"[" * 10**5, np.uint8))
    with pytest.raises(ValueError, match="not a datetime-senses model"):
        DatetimeSenses.load(tmp_path / "model.npz")


def test_newer_damaged_and_pickled_files_are_rejected(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    valid_bytes, (header, arrays) = path.read_bytes(), storage.read_model(path)

    storage.write_model(path, header | {"version": 2}, arrays)
    with pytest.raises(ValueError, match="version 2"):
        DatetimeSenses.load(path)
    storage.write_model(path, header, arrays | {"weights": arrays["weights"][1:]})
    with pytest.raises(ValueError, match="damaged"):
        DatetimeSenses.load(path)
    storage.write_model(path, header, arrays | {"extra": np.array([{}], object)})
    with pytest.raises(ValueError, match="not a datetime-senses model"):
        DatetimeSenses.load(path)
    for content in b"", b"I'm out Friday", valid_bytes[: len(valid_bytes) // 2]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a datetime-senses model"):
            DatetimeSenses.load(path)
