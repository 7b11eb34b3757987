import json
import random

import pytest

from neural_assistant import InputError, KnowledgeBase
from neural_assistant.data import chats
from neural_assistant.data.chat_messages import parse_messages
from neural_assistant.dialogue.types import Action, Call, Outcome, Turn
from neural_assistant.formats import limits


def parse_turns(messages):
    return parse_messages(messages).turns


def build_message(role, content, **extra):
    return {"role": role, "content": content, **extra}


def build_call_message(
    *ids, content=None, arguments='{"day": "friday", "people": 2, "note": null}'
):
    calls = [{"id": i, "function": {"name": "book", "arguments": arguments}} for i in ids]
    return build_message("assistant", content, tool_calls=calls)


def build_chat(n, **extra):
    return {
        "messages": [build_message("user", f"Question {n}"), build_message("assistant", "Voilà.")],
        **extra,
    }


REQUEST = build_message("user", "Book it.")
BOOK = Action("book", {"day": "friday", "people": "2"})


@pytest.fixture
def load_chats(tmp_path):
    def write_and_load(lines, kb=None, encoding=None):
        text = "\n\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
        (tmp_path / "support.jsonl").write_text(text, encoding or "utf-8-sig", newline="\r\n")
        return chats.load(tmp_path / "support.jsonl", kb, encoding)

    return write_and_load


def get_split_sizes(corpus):
    return [len(corpus.splits[split]) for split in ("train", "dev", "test")]


def test_messages_are_grouped_into_turns():
    messages = [
        build_message("system", "Be kind."),
        build_message("assistant", "Welcome!"),
        build_message("User", "Hello."),
        build_message("user", [{"type": "text", "text": "Book"}, {"type": "text", "text": "it."}]),
        build_call_message("a", content="One moment."),
        build_message("tool", '{"success": true, "reference": "007"}', tool_call_id="a"),
        build_message("assistant", "Booked: 007."),
        build_message("user", "Thanks."),
        build_message("assistant", "Goodbye."),
        build_message("user", "Bye."),
    ]
    call = Call(BOOK, Outcome(True, {"reference": "007"}))
    assert parse_turns(messages) == (
        Turn("Hello. Book it.", "One moment. Booked: 007.", (BOOK,), calls=(call,)),
        Turn("Thanks.", "Goodbye."),
    )


def test_results_are_matched_to_calls_by_id_or_order():
    failed, succeeded = (
        build_message("tool", {"ok": False}, tool_call_id="c"),
        build_message("tool", {"ok": True}),
    )
    (turn,) = parse_turns(
        [REQUEST, build_call_message("a", "b", "c", arguments=BOOK.arguments), failed, succeeded]
    )
    assert turn.calls == (Call(BOOK, Outcome(True)), Call(BOOK), Call(BOOK, Outcome(False)))


def test_legacy_function_call_is_parsed_as_an_action():
    call = build_message("assistant", None, function_call={"name": "cancel", "arguments": ""})
    (turn,) = parse_turns([REQUEST, call, build_message("function", "{}", name="cancel")])
    assert turn.calls == (Call(Action("cancel", {}), Outcome(True)),)


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"reference": 12, "rows": [1], "error": None}, Outcome(True, {"reference": "12"})),
        ({"success": "false", "reason": "full"}, Outcome(False, {"reason": "full"})),
        ({"ok": True, "status": "shipped"}, Outcome(True, {"status": "shipped"})),
        ({"ok": True, "error": {"code": 3}}, Outcome(False)),
        ({"error": "no seats"}, Outcome(False)),
        ({"Status": "Confirmed"}, Outcome(True)),
        ({"status": "sold_out"}, Outcome(False)),
        ({"status": 404}, Outcome(False)),
        ({"reserved": True, "seat": 4}, Outcome(True, {"reserved": "True", "seat": "4"})),
        ("Booked. Your reference is K7Q2.", Outcome(True, {"reference": "K7Q2"})),
        ("K7Q2", Outcome(True, {"result": "K7Q2"})),
        ("seat: 4, coach: B", Outcome(True, {"seat": "4", "coach": "B"})),
    ],
)
def test_tool_result_is_parsed_as_an_outcome(result, outcome):
    (turn,) = parse_turns(
        [REQUEST, build_call_message("a"), build_message("tool", json.dumps(result))]
    )
    assert turn.calls[0].outcome == outcome


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ([], "not a JSON object"),
        ({"turns": []}, '"messages" must be a list'),
        (build_chat(0, split="holdout"), "unknown split"),
        (build_chat(0, kb="shop.csv"), '"kb": .* list of records'),
        ({"messages": [build_message("robot", "Hi")]}, "message 1: the role is 'robot'"),
        ({"messages": [{"role": "user", "text": "Hi"}]}, 'no "content"'),
        ({"messages": [build_message("user", [{"type": "image_url"}])]}, "must be text"),
        ({"messages": [REQUEST, build_call_message("a", arguments="{day")]}, "arguments of 'book'"),
        (
            {"messages": [REQUEST, build_message("assistant", None, tool_calls=[3])]},
            "a tool call must",
        ),
        (
            {
                "messages": [
                    REQUEST,
                    build_call_message("a"),
                    build_message("tool", "{}", tool_call_id="b"),
                ]
            },
            "no open call",
        ),
        (
            {"messages": [REQUEST, build_call_message("a"), build_message("tool", '{"ok": tr')]},
            "message 3: .*not valid JSON",
        ),
        (
            {"messages": [REQUEST, build_message("assistant", "Hi", weight=0.5)]},
            '"weight" must be 0 or 1',
        ),
        (
            {
                "messages": [
                    REQUEST,
                    build_call_message("a"),
                    build_message("tool", {"status": "held"}),
                ]
            },
            'add "success"',
        ),
        (
            {
                "messages": [
                    REQUEST,
                    build_call_message("a"),
                    build_message("tool", {"ok": "maybe"}),
                ]
            },
            "true or false",
        ),
        (build_chat("x" * limits.MAX_MESSAGE_CHARACTERS), "limit is 20,000"),
        ({"messages": build_chat(0)["messages"] * 1001}, "limit is 2,000"),
    ],
)
def test_input_error_names_the_file_and_line(load_chats, line, message):
    with pytest.raises(InputError, match=f"support.jsonl, line 3: .*{message}"):
        load_chats([build_chat(1), line])


def test_dialogue_limits_are_inclusive():
    longest = ["x" * limits.MAX_MESSAGE_CHARACTERS] * limits.MAX_DIALOGUE_MESSAGES
    limits.check_dialogue(longest)
    with pytest.raises(InputError, match="2,001 messages"):
        limits.check_dialogue([*longest, ""])


@pytest.mark.parametrize(("count", "expected"), [(3, [1, 1, 1]), (200, [160, 20, 20])])
def test_a_tenth_is_held_out_for_dev_and_for_test(load_chats, count, expected):
    assert get_split_sizes(load_chats(map(build_chat, range(count)))) == expected


def test_too_few_dialogues_raise_input_error(load_chats):
    with pytest.raises(InputError, match=r"support.jsonl: .*at least 3 different"):
        load_chats([build_chat(0), build_chat(1), build_chat(1)])


def test_splits_group_duplicates_and_ignore_order_and_encoding(load_chats):
    lines = [build_chat(n % 30, **({"id": n % 7} if n % 2 else {})) for n in range(90)]
    corpus = load_chats(lines)
    assert get_split_sizes(corpus) == [72, 9, 9]
    assert sum(len({d.turns[0].user for d in split}) for split in corpus.splits.values()) == 30
    assert len({d.id for split in corpus.splits.values() for d in split}) == 90
    random.Random(0).shuffle(lines)
    assert load_chats(lines, encoding="cp1252").fingerprint == corpus.fingerprint


def test_explicit_split_applies_to_duplicates(load_chats):
    corpus = load_chats(
        [
            build_chat(0, split="validation", id="z"),
            build_chat(0, id="y"),
            build_chat(1, split="train"),
        ]
    )
    assert get_split_sizes(corpus) == [1, 2, 0]
    assert [dialogue.id for dialogue in corpus.get_split("dev")] == ["y", "z"]


def test_a_dialogue_may_have_its_own_kb(load_chats):
    mugs = [{"name": "Mug"}]
    lines = [
        build_chat(0, id="a", kb=mugs),
        build_chat(1, id="b", kb={"mug": mugs}),
        build_chat(2, id="c"),
    ]
    corpus = load_chats(lines)
    tables_by_id = {d.id: d.kb and d.kb.tables for split in corpus.splits.values() for d in split}
    assert tables_by_id == {"a": {"item": mugs}, "b": {"mug": mugs}, "c": None}
    assert (corpus.name, len(corpus.kb)) == ("support", 0)
    assert load_chats(lines, KnowledgeBase(mugs)).kb.tables == {"item": mugs}


def test_unanswered_dialogue_is_skipped_with_a_warning(load_chats, caplog):
    assert get_split_sizes(
        load_chats([build_chat(0), {"messages": [REQUEST]}, build_chat(1), build_chat(2)])
    ) == [1, 1, 1]
    assert "the first at line 3" in caplog.text


def test_an_inconclusive_result_closes_its_call_as_pending_with_a_warning(load_chats, caplog):
    messages = [
        REQUEST,
        build_call_message("a", "b"),
        build_message("tool", "Try Friday"),
        build_message("tool", "Done"),
    ]
    assert parse_turns(messages)[0].calls == (Call(BOOK), Call(BOOK, Outcome(True)))
    load_chats([build_chat(0), {"messages": messages}, build_chat(1)])
    assert "1 tool results count as pending" in caplog.text


def test_weights_change_the_fingerprint_only_when_zero(load_chats):
    def load_weighted(**weight):
        messages = [
            REQUEST,
            build_message("assistant", "No.", **weight),
            REQUEST,
            build_message("assistant", "Yes."),
        ]
        return load_chats([build_chat(0), build_chat(1), {"messages": messages}])

    # The fingerprint that version 0.1.0 gives this file.
    assert load_weighted().fingerprint == load_weighted(weight=1).fingerprint == "4044d1858eb8104f"
    assert load_weighted(weight=0).fingerprint != load_weighted().fingerprint


def test_a_dialogue_with_only_zero_weights_is_skipped(load_chats):
    unweighted = {
        "messages": [
            REQUEST,
            build_call_message("a") | {"weight": 0},
            build_message("assistant", "Done."),
        ]
    }
    assert parse_turns(unweighted["messages"])[0].get_calls() == []
    assert get_split_sizes(
        load_chats([build_chat(0), unweighted, build_chat(1), build_chat(2)])
    ) == [1, 1, 1]


@pytest.mark.parametrize("depth", [150, 100_000])
@pytest.mark.parametrize(
    "line",
    [
        build_chat(0, id="DEEP"),
        build_chat(0, kb=[{"name": "DEEP"}]),
        {"messages": [REQUEST, build_call_message("a", arguments={"day": "DEEP"})]},
        {"messages": [REQUEST, build_call_message("a", arguments='{"day": STRING}')]},
        {
            "messages": [
                REQUEST,
                build_call_message("a"),
                build_message("tool", '{"errors": STRING}'),
            ]
        },
    ],
)
def test_deep_nesting_is_an_input_error(tmp_path, line, depth):
    nested = "[" * depth + "]" * depth
    file = tmp_path / "chats.jsonl"
    file.write_text(json.dumps(line).replace('"DEEP"', nested).replace("STRING", nested))
    with pytest.raises(InputError, match=r"line 1: .*nested too deeply"):
        chats.load(file, None)
