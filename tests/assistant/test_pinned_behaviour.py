"""Results that a refactoring must not change. Recorded values are those of version 0.1.0."""

import functools
import math
import pathlib

import jax
import numpy as np
import pytest

from neural_assistant import Action, Assistant, KnowledgeBase, Outcome
from neural_assistant.batching.batch import Shape
from neural_assistant.dialogue.types import Call, Dialogue, Turn
from neural_assistant.models.grounded.arrays import RecordArrays
from neural_assistant.models.grounded.matching import ConstraintViolations
from neural_assistant.models.grounded.pointer import Pointer
from neural_assistant.models.registry import build_codec, get_network_spec
from neural_assistant.runs.run import Run

pytestmark = [pytest.mark.xdist_group("pinned"), pytest.mark.usefixtures("quick_compiles")]


def build_table(header, *rows):
    return [dict(zip(header.split(), row, strict=True)) for row in rows]


KB = KnowledgeBase(
    {
        "hotel": build_table(
            "name area stars parking phone",
            ("Otter Lodge", "north", 4, "yes", "01632960001"),
            ("Heron Inn", "north", 3, "no", "01632960002"),
            ("Badger House", "south", 3, "yes", "01632960003"),
        ),
        "train": build_table(
            "trainID departure destination day leaveAt",
            ("TR1001", "Ely", "Derby", "monday", "08:15"),
            ("TR1002", "Ely", "Derby", "monday", "10:15"),
            ("TR1003", "Derby", "Ely", "monday", "10:40"),
            ("TR1004", "Ely", "Derby", "friday", "11:15"),
        ),
    }
)
BOOKING = Action("hotel-book", {"day": "friday", "people": "2", "stay": "3"})
DIALOGUES = [
    Dialogue(
        "hotel",
        (
            Turn("A hotel in the north?", "There are 2. Heron Inn has 3 stars."),
            Turn("One with parking.", "Try Otter Lodge, in the north, on 01632960001."),
            Turn(
                "Book it for 2 people and 3 nights from Friday.",
                "Otter Lodge is booked: AB12CD34.",
                (BOOKING,),
                calls=(Call(BOOKING, Outcome(True, {"reference": "AB12CD34"})),),
            ),
        ),
    ),
    Dialogue("train", (Turn("A train from Ely on Monday after 9:00.", "TR1002 leaves at 10:15."),)),
]


def build_batch(run, kb, dialogues, shape):
    """Returns the run's config in float32, the KB's arrays, and one batch of all `dialogues`."""
    config = run.config.for_inference(precision="float32") if run.is_export else run.config
    codec = build_codec(config, run.vocabulary, kb, training_schema=run.schema)
    rows = codec.encode_dialogues(dialogues)
    return (
        config,
        codec.kb_arrays,
        codec.build_dataset(rows).gather_batch(np.arange(len(rows)), shape),
    )


@functools.partial(jax.jit, static_argnums=0)
def compute_losses(config, table, batch, weights):
    """Returns the summed generation loss and the summed distant-supervision loss."""
    losses = (
        get_network_spec(config, len(weights["embedding"]))
        .bind_weights(weights)
        .compute_loss(batch, table, jax.random.key(0), training=False)
    )
    return losses.generation.total, losses.distant.total


def open_stored_run(directory):
    return Run.open(pathlib.Path(__file__).parent / directory)


def test_the_grounded_losses_on_a_fixed_batch():
    run = Run.open()
    losses = compute_losses(
        *build_batch(run, KB, DIALOGUES, Shape(96, 80, 48)), run.load_best_weights()
    )
    assert losses == pytest.approx((111.0003, 2.187301), rel=1e-4)


def test_the_paper_losses_on_a_fixed_batch():
    run = open_stored_run("format_1/run")
    losses = compute_losses(
        *build_batch(run, KB, DIALOGUES, Shape(16, 8, 0)), run.load_best_weights()
    )
    assert losses == pytest.approx((199.2215, 120.1358), rel=1e-4)


def test_the_grounded_losses_of_zero_weights_equal_their_equations():
    """Every choice has logit 0, a constraint's gate has logit -2, and a flag's gate has -3."""
    run = open_stored_run("format_1_grounded/export")
    rows = ("Otter Lodge", "north", "yes"), ("Heron Inn", "north", "no"), ("Elm", "south", "no")
    kb = KnowledgeBase({"inns": build_table("name area parking", *rows)})
    dialogue = Dialogue("d", (Turn("north", "2 Otter Lodge north"),))
    weights = jax.tree.map(np.zeros_like, run.load_best_weights())
    losses = compute_losses(*build_batch(run, kb, [dialogue], Shape(8, 8, 4)), weights)

    choice_count = len(run.vocabulary) + 4  # The count, two columns, and a copy of "north".
    south_weight = math.exp(-9 / (1 + math.exp(2)))  # That record violates area = north.
    flag_weight = math.exp(-9 / (1 + math.exp(3)))  # Each record lacks one of the two flags.
    soft_count = flag_weight * (2 + south_weight)
    # No gate is active, so the exact count is 3, and only the kernel of width 0.34 explains "2".
    kernel = math.tanh(math.pi * 0.34) / (math.pi * 0.34) / (1 + ((2 - soft_count) / 0.34) ** 2)
    name_read = 1 / (2 + south_weight)
    area_read = (math.exp(4) + 1) / (math.exp(4) + 1 + south_weight)  # Agreement with the name.
    count, name, area = 0.03 + kernel / 2, 1e-5 + name_read, 1e-5 + area_read + 1
    generation = 5 * math.log(choice_count) - math.log(count * name * area)  # And 2 delimiters.

    def compute_query_loss(record_count):
        share = record_count * flag_weight / soft_count
        return -math.log(0.9 * share + 0.1 * (record_count + 0.001) / 3)

    distant = (
        3 / choice_count * math.log1p(2 * abs(math.log((soft_count + 0.3) / 2.3)))
        + name_read / name * compute_query_loss(1)
        + area_read / area * compute_query_loss(2)
    )
    assert losses == pytest.approx((generation, distant), rel=1e-5)


def test_decoding_ranks_records_by_agreement_then_name_then_active_constraints():
    """Record 0 violates nothing. Records 1 to 5 violate one constraint or flag each."""
    violated = np.eye(6, dtype=np.float32)[None, 1:]
    cells, distances = np.int32([[[10, 11, 12, 13, 14, 15]]]), np.float32([0.5, 0, 0, 0, 0, 0])
    features, flags = np.float32([[[0, 1, 0, 0, 0, -1]]]), np.zeros((1, 0, 6), np.float32)
    violations = ConstraintViolations(
        RecordArrays(np.zeros((1, 6)), cells, cells, flags, features),
        np.ones((1, 1, 6)),
        violated[:, :3],
        np.stack([0 * distances, distances, 0 * distances])[None],
        violated[:, 3:],
    )
    weights = (
        [3.5, 3.7, 17.0],  # An inactive constraint, an active one, and a name.
        [0.0, 4.0, 0.0],  # Of the distances from the bounds.
        [2.2, 2.3],  # An inactive flag and an active one.
        [0.25],  # Of the ordered column.
        [2.1, 1.9, 9.0, 0, 0, 0],  # Of agreement with each earlier value: active, and inactive.
        [13, 14, -2, -2, -2, -2],  # Those values.
    )
    pointer = Pointer(*(np.array([[row]]) for row in weights))
    in_training = [-2, -3.5 + 0.25, -3.7, -17 + 2.1, -2.2 + 1.9, -2.3 - 0.25]
    in_decoding = [-2, -3.5 + 0.25, -37, -510 + 630, -2.2 + 1.9, -23 - 0.25]
    scores = [p.compute_scores(violations)[0, 0] for p in (pointer, pointer.apply_priorities())]
    np.testing.assert_allclose(scores, [in_training, in_decoding], rtol=1e-5)


# The reply to "Make that the south" is wrong, since Badger House matches.
REPLIES = [
    (
        ["What is the phone number of Heron Inn?"],
        "The phone number for Heron Inn is 01632960002. Is there anything else I can help you "
        "with?",
    ),
    (
        ["I need a hotel in the south."],
        "I have one hotel in the south. It is Badger House. Would you like me to book it for you?",
    ),
    (
        ["How many hotels are in the north?"],
        "There are 2 hotels matching your request. Do you have a preference?",
    ),
    (
        ["I want a hotel in the north with parking."],
        "There is one hotel in the north. It is Otter Lodge. Would you like me to book it for you?",
    ),
    (
        ["Is there a 4 star hotel in the south?"],
        "I am sorry, there are no hotels matching your request. Would you like to try something "
        "else?",
    ),
    (
        ["Does Heron Inn have parking?"],
        "No, Heron Inn does not have parking. Is there anything else I can help you with?",
    ),
    (["Where is the baadger house?"], "It is located in the south."),
    (
        ["A train from Ely to Derby on Monday, leaving after 9:00."],
        "There is one train from Ely to Derby on Monday leaving after 09:00. It leaves at 10:15. "
        "Would you like me to book it?",
    ),
    (
        ["A 3 star hotel in the north.", "How about Heron Inn?", "Make that the south."],
        "I am sorry, there are no hotels matching your request. Would you like to try something "
        "else?",
    ),
    (
        ["Recommend a 4 star hotel.", "I suggest Otter Lodge.", "What is its phone number?"],
        "The phone number is 01632960001. Is there anything else I can help you with?",
    ),
    (["Thank you, that is all."], "You are welcome. Have a great day!"),
]


def test_the_bundled_models_replies():
    """Decoding is greedy, because sampling amplifies rounding errors."""
    histories, expected = zip(*REPLIES, strict=True)
    request = ["Book Otter Lodge for 2 people and 3 nights from Friday."]
    assistant = Assistant(Run.open(), KB, precision="float32", mesh="1x1", samples=1)
    *replies, booking = assistant.replies([*histories, request])
    assert tuple(reply.response for reply in replies) == expected
    assert not any(reply.actions for reply in replies)
    assert ("Heron Inn", "phone", "01632960002") in [fact[:3] for fact in replies[0].facts]
    assert booking.actions == [BOOKING]
