import dataclasses
import json
import pathlib

import numpy as np
import pytest

from neural_assistant import Config, InputError
from neural_assistant.config import KBSetting
from neural_assistant.models.registry import get_model_family


@pytest.mark.parametrize(
    ("preset", "settings", "expected"),
    [
        ("paper", {}, KBSetting("all")),
        ("paper", {"kb_size": "all"}, KBSetting("all")),
        ("paper", {"kb_size": "100"}, KBSetting("sampled", 100)),
        ("base", {"kb_mode": "weak", "kb_size": 50}, KBSetting("weak", 50)),
        ("transformer", {}, KBSetting("none")),
    ],
)
def test_a_size_implies_a_mode(preset, settings, expected):
    assert Config.from_preset(preset, **settings).kb == expected


def test_inference_leaks_only_when_asked_to():
    trained = Config.from_preset("paper", kb_size=100, alpha=0.8, mesh="4x2")
    assert trained.kb.leak
    assert trained.for_inference().kb == KBSetting("all")
    assert trained.for_inference().mesh is None
    assert trained.for_inference(kb_mode="oracle").kb.leak
    assert trained.fit_to_kb(100).kb == KBSetting("all")


def test_a_run_with_no_kb_is_never_given_one():
    trained = Config.from_preset("transformer")
    assert trained.for_inference(kb_size="all").kb == KBSetting("none")
    with pytest.raises(InputError, match="trained with no KB"):
        trained.for_inference(kb_size=100)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kb_size": -1}, "at least 1"),
        ({"kb_size": "1e3"}, "whole number"),
        ({"kb_mode": "sampled"}, "needs a number"),
        ({"kb_mode": "all", "kb_size": 5}, "contradicts"),
        ({"kb_mode": "none", "alpha": 0.5}, "kb_mode is none"),
        ({"task": "belief", "kb_mode": "oracle"}, "holds the answer"),
        ({"alpha": 1.5}, "from 0 to 1"),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
        ({"steps": 1.5}, "steps must be of type int; got 1.5"),
        ({"width": "64"}, "width must be of type int"),
        ({"heads": 3}, "divisible"),
        ({"optimizer": "sgd"}, "unknown optimizer"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        Config.from_preset("paper", **settings)


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("grounded", {"label_smoothing": 0.1}, "must be 0 when model='grounded'; got 0.1"),
        ("grounded", {"kb_size": 100}, "kb_mode must be 'all'.*add preset=paper"),
        ("grounded", {"without": "query,taste"}, "got 'taste'"),
        ("paper", {"categories": "area"}, "requires the grounded model"),
    ],
)
def test_a_family_refuses_the_settings_that_it_does_not_support(preset, settings, cause):
    with pytest.raises(InputError, match=cause):
        get_model_family(Config.from_preset(preset, **settings))


def test_numpy_scalars_and_paths_are_stored_as_python_values():
    numbers = {"kb_size": np.int64(100), "dropout": np.float32(0.5), "whole_kb": np.True_}
    config = Config.from_preset("paper", data=pathlib.Path("a.jsonl"), steps=1e4, **numbers)
    plain = {"kb_size": 100, "dropout": 0.5, "whole_kb": True}
    expected = Config.from_preset("paper", data="a.jsonl", steps=10_000, **plain)
    assert json.dumps(dataclasses.asdict(config)) == json.dumps(dataclasses.asdict(expected))
