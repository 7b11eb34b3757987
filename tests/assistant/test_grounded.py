"""Properties of the grounded model that hold for any weights."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neural_assistant import Action, Config, KnowledgeBase, Outcome, hardware, sharding
from neural_assistant.batching import buckets
from neural_assistant.compilation import clear_programs
from neural_assistant.data.multiwoz import bookings
from neural_assistant.decoding import mbr
from neural_assistant.decoding.decoder import Decoder
from neural_assistant.dialogue.actions import learn_signatures
from neural_assistant.dialogue.types import Call, Corpus, Dialogue, Turn
from neural_assistant.dialogue.vocabulary import RESPONSE, START
from neural_assistant.models.grounded.arrays import Comparison
from neural_assistant.models.grounded.codec import GroundedCodec
from neural_assistant.models.grounded.matching import compute_violations
from neural_assistant.models.registry import get_network_spec
from neural_assistant.nn.layers import Dropout

pytestmark = [pytest.mark.xdist_group("grounded"), pytest.mark.usefixtures("quick_compiles")]

CONFIG = Config.from_preset(
    "grounded",
    width=16,
    heads=2,
    feed_forward=24,
    encoder_layers=1,
    decoder_layers=1,
    max_history=120,
    max_target=24,
    precision="float32",
)
BOOKING = Action("inn-book", {"day": "friday", "people": "2"})


def build_corpus(first="Otter Lodge", north="north", phone="01632960001", reverse=False):
    inns = [
        {"name": first, "area": north, "phone": phone, "stars": 4, "parking": "yes"},
        {"name": "Heron Inn", "area": north, "phone": "01632960002", "stars": 3, "parking": "no"},
        {"name": "Badger House", "area": "south", "stars": 3, "parking": "no"},
    ]
    buses = [{"line": f"B{n}X", "leaves": f"0{n}:15"} for n in range(5, 9)]
    booked = (Call(BOOKING, Outcome(True, {"reference": "AB12CD34"})),)
    turns = [
        (
            Turn(f"An inn in the {north}?", f"There are 2. I suggest {first}, on {phone}."),
            Turn("Book it for two on Friday.", "Booked: AB12CD34.", (BOOKING,), calls=booked),
        ),
        (Turn("A bus after 6:30?", "B7X leaves at 07:15."),),
        (Turn("Any Peruvian food?", "No Peruvian food."),),
    ]
    kb = KnowledgeBase({"inn": inns[::-1] if reverse else inns, "bus": buses})
    return Corpus("c", {"train": [Dialogue(str(n), t) for n, t in enumerate(turns)]}, kb)


VOCABULARY = GroundedCodec.learn_vocabulary(build_corpus(), CONFIG)
DIALOGUES = build_corpus().get_split("train")


@functools.cache
def get_weights():
    return jax.jit(lambda: get_network_spec(CONFIG, len(VOCABULARY)).init_weights())()


def build_batch(codec, rows, size=3):
    (shape,) = buckets.make_buckets(rows, 1)
    shape = shape._replace(history=120, target=78, items=32)
    return codec.build_dataset(rows).gather_batch(
        buckets.pad_indices(np.arange(len(rows)), size), shape
    )


@jax.jit
def compute_losses(weights, table, batch):
    terms = (
        get_network_spec(CONFIG, len(weights["embedding"]))
        .bind_weights(weights)
        .compute_loss(batch, table, None, training=False)
    )
    return jnp.array([terms.generation.total, terms.distant.total])


def compute_corpus_losses(corpus, packed=True, dialogues=None):
    dialogues = dialogues or corpus.get_split("train")
    codec = GroundedCodec(CONFIG, VOCABULARY, corpus.kb, dialogues)
    groups = [dialogues] if packed else [[dialogue] for dialogue in dialogues]
    rows = [row for group in groups for row in codec.encode_dialogues(group)]
    return compute_losses(get_weights(), codec.kb_arrays, build_batch(codec, rows)), len(rows)


def test_packing_does_not_change_the_losses(assert_close):
    (packed, packed_rows), (separate, separate_rows) = (
        compute_corpus_losses(build_corpus(), packed) for packed in (True, False)
    )
    assert (packed_rows, separate_rows) == (1, 3)
    assert packed.min() > 0
    assert_close(packed, separate)


def test_swapping_the_kbs_values_changes_nothing(assert_close):
    """So no value can be memorised."""
    swapped = build_corpus("Zebra Palace Rooms", "docklands", "02079460000")
    assert_close(compute_corpus_losses(swapped)[0], compute_corpus_losses(build_corpus())[0])


def test_only_the_spelling_of_a_category_changes_the_losses(assert_close):
    def compute_category_losses(**values):
        corpus = build_corpus(**values)
        codec = GroundedCodec(dataclasses.replace(CONFIG, categories="Area"), VOCABULARY, corpus.kb)
        rows = codec.encode_dialogues(corpus.get_split("train"))
        return compute_losses(get_weights(), codec.kb_arrays, build_batch(codec, rows))

    expected = compute_category_losses()
    assert_close(compute_category_losses(first="Zebra Palace Rooms", phone="02079460000"), expected)
    assert not np.allclose(compute_category_losses(north="docklands"), expected, rtol=1e-4)


def test_a_corpus_kb_value_is_linked_in_a_dialogue_whose_kb_lacks_it():
    own = KnowledgeBase({"inn": [{"name": "Stoat Hall", "area": "east"}]})
    dialogue = Dialogue("d", (Turn("Heron Inn, or Stoat Hall?", "No."),), own)
    codec = GroundedCodec(CONFIG, VOCABULARY, build_corpus().kb, [dialogue])
    (prompt,), _ = codec.encode_prompts([dialogue])
    assert [value.spelling for value in prompt.history_values.values()] == [
        "Heron Inn",
        "Stoat Hall",
    ]
    assert list(map(codec.index.get_record_name, prompt.records)) == ["Stoat Hall"]


def test_a_dialogues_own_kb_equals_the_same_kb_shared(assert_close):
    corpus = build_corpus()
    own = [d._replace(kb=KnowledgeBase(corpus.kb.tables)) for d in corpus.get_split("train")]
    per_dialogue = compute_corpus_losses(
        dataclasses.replace(corpus, kb=KnowledgeBase({})), dialogues=own
    )[0]
    assert_close(per_dialogue, compute_corpus_losses(corpus)[0])
    own[0] = own[0]._replace(kb=build_corpus(first="Zebra Palace").kb)
    assert not np.allclose(compute_corpus_losses(corpus, dialogues=own)[0], per_dialogue, rtol=0.02)


def test_four_devices_give_the_gradients_of_one(assert_close, compute_gradients):
    codec = GroundedCodec(CONFIG, VOCABULARY, build_corpus().kb)
    rows = [codec.encode_dialogues([dialogue])[0] for dialogue in DIALOGUES]
    results = [compute_gradients(codec, get_weights(), rows, shape) for shape in ("1x1", "4x1")]
    assert_close(*results, tolerance=1e-4)


def test_each_constraint_has_the_expected_violating_records():
    codec = GroundedCodec(CONFIG, VOCABULARY, build_corpus().kb)
    prompt = codec.encode_prompt(["north, Heron Inn, 06:15"])
    batch = build_batch(codec, [prompt])
    violations = compute_violations(batch, jax.device_put(codec.kb_arrays), CONFIG).constraints[0]
    names = [column.name for column in codec.index.columns]
    violators = {
        (names[int(column)], Comparison(comparison)): np.flatnonzero(row).tolist()
        for (_, column, comparison, _), row in zip(prompt.items, violations, strict=False)
    }
    assert violators == {
        ("area", Comparison.EQUAL): [2],
        ("name", Comparison.EQUAL): [0, 2],
        ("name", Comparison.NOT_EQUAL): [1],
        ("leaves", Comparison.EQUAL): [3, 5, 6],
        ("leaves", Comparison.AT_LEAST): [3],
        ("leaves", Comparison.AT_MOST): [5, 6],
    }


def test_cached_steps_equal_the_forward_pass_over_a_whole_dialogue(assert_close):
    """The steps get the first turn's history, and the forward pass gets both turns."""
    codec = GroundedCodec(CONFIG, VOCABULARY, build_corpus().kb)
    turns = (Turn("Any inn in the north?", "No north food."), Turn("south", "No."))
    (row,) = codec.encode_dialogues([Dialogue("d", turns)])
    prompt, target = codec.encode_prompt([turns[0].user]), row.target[row.target[:, 5] == 0]
    copy = len(VOCABULARY) + len(codec.index.columns) + prompt.history[:, 1].argmax()
    previous = np.int32([START, *np.where(target[:, 1] >= 0, copy, target[:, 0])[:-1]])
    assert copy in previous

    @jax.jit
    def compute_both(weights, table, whole, first):
        model = get_network_spec(CONFIG, len(weights["embedding"])).bind_weights(weights)
        context = model.encode_batch(first, table, None)

        def run_step(cache, inputs):
            position, token = inputs
            _, cache = model.decode_step(
                context, cache, token[None, None], position, jnp.ones((1, 1), bool)
            )
            return cache, cache.states[0, 0]

        stepped = jax.lax.scan(
            run_step, model.init_cache(1, 1), (jnp.arange(len(previous)), previous)
        )
        return stepped[1], model.run_teacher_forcing(
            model.encode_batch(whole, table, None), Dropout()
        )[0][0]

    batches = (build_batch(codec, [example], size=1) for example in (row, prompt))
    stepped, forward = compute_both(get_weights(), codec.kb_arrays, *batches)
    assert_close(stepped, forward[: len(previous)])


def decode_reads(kb, padded=True):
    """Returns samples that are forced to start with a read of the phone column."""
    config, mesh = dataclasses.replace(CONFIG, samples=3, max_target=8), sharding.make_mesh("1x1")
    codec = GroundedCodec(config, VOCABULARY, kb)
    phone = len(VOCABULARY) + [column.name for column in codec.index.columns].index("phone")
    prompts = [
        prompt.force_prefix([RESPONSE, phone]) for prompt in codec.encode_prompts(DIALOGUES)[0]
    ]
    table = None if padded else sharding.place_arrays(codec.kb_arrays, mesh)
    results = Decoder(
        get_network_spec(config, len(codec.vocabulary)), mesh, get_weights(), codec, table
    ).generate_sequences(prompts)
    assert all((result.tokens.records[:, 1] >= 0).all() for result in results)
    return results


def test_decoding_ignores_padding_and_shares_programs_between_kbs(compilations, assert_close):
    """The added row has new values and, by its empty cells, new flags."""
    kb = build_corpus().kb
    assert_close(decode_reads(kb), decode_reads(kb, padded=False))
    compilations.clear()
    decode_reads(KnowledgeBase(kb.tables | {"inn": [*kb.tables["inn"], {"name": "Stoat Hall"}]}))
    assert not compilations


def test_an_accelerators_static_decoding_equals_a_cpus(monkeypatch, request, assert_close):
    expected = decode_reads(build_corpus().kb)
    monkeypatch.setattr(hardware, "get_target_device", lambda *_: hardware.Device("gpu", ""))
    clear_programs()  # The patched device is not part of the cache key.
    request.addfinalizer(clear_programs)
    assert_close(decode_reads(build_corpus().kb), expected)


def test_minimum_bayes_risk_selects_the_eligible_consensus_with_the_modal_actions():
    texts = ["it is in the south", *["it is in the north"] * 3, "try the north"]
    candidates = [mbr.Candidate([], text, {text.split()[-1]: 1.0}) for text in texts]
    assert mbr.select_candidate(candidates, CONFIG) == 1
    assert (
        mbr.select_candidate(
            [c._replace(is_eligible=not 0 < n < 4) for n, c in enumerate(candidates)], CONFIG
        )
        == 4
    )
    assert (
        mbr.select_candidate(
            [c._replace(actions=[BOOKING] * (n == 1)) for n, c in enumerate(candidates)], CONFIG
        )
        == 2
    )


def test_multiwozs_outcomes_come_from_its_responses():
    people = Action("train-book", {"people": "2"})
    taxi = (Action("taxi", {"destination": "ely"}),)
    turns = (
        Turn("", "Sorry, it is full.", (people,)),
        Turn("", "Done, for 20.2 GBP. Reference: AB12CD34"),
        Turn("", "Again, AB12CD34. A red audi, on 07700900123.", state=taxi),
    )
    dialogue = bookings.infer_calls(Dialogue("d", turns))
    assert [turn.calls for turn in dialogue.turns] == [
        (Call(people, Outcome(False)),),
        (Call(people, Outcome(True, {"reference": "AB12CD34", "fee": "20.2"}), is_scored=False),),
        (
            Call(
                Action("taxi-book", {"destination": "ely"}),
                Outcome(True, {"phone": "07700900123", "car": "red audi"}),
                is_scored=False,
            ),
        ),
    ]
    assert learn_signatures([dialogue])["train-book"].required == ["people"]
