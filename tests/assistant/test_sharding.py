import functools
from unittest import mock

import jax
import numpy as np
import pytest

from neural_assistant import InputError, sharding
from neural_assistant.models.registry import build_codec, build_decoder

pytestmark = pytest.mark.usefixtures("quick_compiles")
SAMPLED = (("kb_mode", "sampled"), ("kb_size", 61))
ESTIMATED = (("kb_samples", 61),)


@pytest.fixture(scope="module")
def get_gradients(small, compute_gradients):
    @functools.cache
    def get(setting, shape):
        config = small.replace_config(alpha=0.5, decoder_layers=2, **dict(setting))
        codec = small.build_codec(config)
        return compute_gradients(codec, small.weights, small.build_examples(config), shape)

    return get


@pytest.mark.xdist_group("sharded gradients")
@pytest.mark.parametrize(
    ("setting", "shape"),
    [(SAMPLED, "2x2"), ((), "1x4"), (ESTIMATED, "2x2")],
)
def test_four_devices_give_the_loss_and_gradients_of_one(
    get_gradients, setting, shape, assert_close
):
    """With dropout and distant supervision on, and 7 rows and 61 triples, which do not divide."""
    expected = get_gradients(setting, "1x1")
    assert expected[0].distant_loss > 0
    assert_close(get_gradients(setting, shape), expected)


def test_four_devices_decode_as_one_does(small, assert_close):
    config = small.replace_config(beam_size=2, max_target=8)
    example, codec = (
        small.build_examples(config)[1],
        build_codec(config, small.vocabulary, small.kb),
    )
    example = example._replace(target=example.target[:3])  # The start that decoding is given.
    results = []
    for mesh in map(sharding.make_mesh, ("1x1", "2x2")):
        decoder = build_decoder(codec, sharding.place_arrays(small.weights, mesh), mesh)
        results.append(
            (*decoder.generate_sequences([example]), *decoder.compute_attention(example))
        )
    np.testing.assert_array_equal(results[0][0], results[1][0])
    np.testing.assert_array_equal(results[0][0][0, :3], example.target)
    assert [weights.shape for weights in results[0][1:]] == [
        example.history.shape,
        (len(small.kb),),
    ]
    assert_close(results[1][1:], results[0][1:])


def test_the_default_mesh_shards_only_a_large_kb():
    assert dict(sharding.make_mesh(None, 100).shape) == {"data": 4, "kb": 1}
    assert dict(sharding.make_mesh(None, 28_483).shape) == {"data": 1, "kb": 4}


@pytest.mark.parametrize("gpus_per_process", [1, 8])
@pytest.mark.parametrize(("shape", "expected"), [(None, (2, 8)), ("4x4", (4, 4))])
def test_the_kb_axis_stays_within_each_of_two_gpu_hosts(
    monkeypatch, gpus_per_process, shape, expected
):
    """The hosts' processes are interleaved, as under a scheduler's cyclic distribution."""
    processes = [index // gpus_per_process for index in range(16)]
    devices = [
        mock.Mock(id=i, process_index=p, slice_index=p % 2, platform="gpu")
        for i, p in enumerate(processes)
    ]
    monkeypatch.setattr(jax, "devices", lambda: devices)
    mesh = sharding.make_mesh(shape, 28_483)
    assert mesh.devices.shape == expected
    assert sorted(device.id for device in mesh.devices.flat) == list(range(16))
    assert all(len({device.slice_index for device in row}) == 1 for row in mesh.devices)


@pytest.mark.parametrize(("shape", "cause"), [("3x2", "needs 6 devices"), ("0x1", "as in 2x4")])
def test_a_mesh_that_does_not_fit_is_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        sharding.make_mesh(shape)
