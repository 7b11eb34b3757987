"""Reads dialogues from JSON Lines in the common chat format, and assigns them to splits."""

import collections
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from absl import logging
from etils import epath

from neural_assistant.data.chat_messages import parse_messages
from neural_assistant.dialogue.types import SPLITS, Corpus, Dialogue
from neural_assistant.errors import InputError
from neural_assistant.formats.text_files import prefix_errors, read_json_lines
from neural_assistant.kb.knowledge_base import KnowledgeBase, format_value

_HELD_OUT_FRACTION = 0.1  # For each of dev and test.
_DEV_ALIASES = ("val", "valid", "validation")


class _Chat(NamedTuple):
    digest: str  # Of the text and labels only, so that duplicates fall in the same split.
    split: str | None
    dialogue: Dialogue
    inconclusive_result_count: int


def load(
    path: str | os.PathLike[str], kb: KnowledgeBase | None, encoding: str | None = None
) -> Corpus:
    """Reads a chat file by the rules in docs/files.md. The order of its lines has no effect.

    Args:
        path: A JSON Lines file with one dialogue per line.
        kb: The KB of the dialogues that have none of their own.
        encoding: The file's encoding; UTF-8 by default.

    Returns:
        A corpus named after the file.
    """
    file = epath.Path(path)
    chats, skipped_lines, inconclusive_lines = [], [], []
    for line_number, line in read_json_lines(file, encoding):
        with prefix_errors(f"{file}, line {line_number}"):
            chat = _parse_chat(line)
        if any(turn.is_target for turn in chat.dialogue.turns):
            chats.append(chat)
            inconclusive_lines += [line_number] * chat.inconclusive_result_count
        else:
            skipped_lines.append(line_number)
    for line_numbers, problem in (
        (skipped_lines, "dialogues were skipped, having no answer of nonzero weight"),
        (inconclusive_lines, 'tool results count as pending, having no clear "success" or data'),
    ):
        if line_numbers:
            message = "%s: %d %s; the first at line %d"
            logging.warning(message, file, len(line_numbers), problem, line_numbers[0])
    with prefix_errors(file):
        return Corpus(file.stem, _assign_splits(chats), KnowledgeBase({}) if kb is None else kb)


def _parse_chat(line: Mapping[str, Any]) -> _Chat:
    turns, inconclusive_result_count = parse_messages(line.get("messages"))
    # Stored runs depend on this digest, so its fields are fixed.
    fields = [(t.user, t.response, t.actions, t.state, t.booked, t.calls) for t in turns]
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    split = format_value(line.get("split")).lower() or None
    if split in _DEV_ALIASES:
        split = "dev"
    if split not in (None, *SPLITS):
        raise InputError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
    with prefix_errors('"kb"'):
        kb = None if line.get("kb") is None else KnowledgeBase(line["kb"])
    dialogue = Dialogue(format_value(line.get("id")) or digest[:12], turns, kb)
    return _Chat(digest, split, dialogue, inconclusive_result_count)


def _assign_splits(chats: Sequence[_Chat]) -> dict[str, list[Dialogue]]:
    chats = sorted(chats, key=_get_sort_key)
    split_by_digest = {chat.digest: chat.split for chat in chats if chat.split}
    unassigned = sorted({chat.digest for chat in chats} - split_by_digest.keys())
    held_out_count = round(_HELD_OUT_FRACTION * len(unassigned))
    # Taking from opposite ends moves few dialogues between splits as the file grows.
    for split, end in (("dev", 0), ("test", -1)):
        count = max(held_out_count, split not in split_by_digest.values())
        for _ in range(min(len(unassigned), count)):
            split_by_digest[unassigned.pop(end)] = split
    splits: dict[str, list[Dialogue]] = {split: [] for split in SPLITS}
    id_counts = collections.Counter[str]()
    for digest, explicit_split, dialogue, _ in chats:
        id_counts[dialogue.id] += 1
        if id_counts[dialogue.id] > 1:
            dialogue = dialogue._replace(id=f"{dialogue.id}#{id_counts[dialogue.id]}")
        splits[explicit_split or split_by_digest.get(digest, "train")].append(dialogue)
    for split in ("train", "dev"):
        if not splits[split]:
            raise InputError(
                f"no dialogue is left for the {split} split, of {len(chats)} in all; give at least "
                f'3 different dialogues, or mark some lines with "split": "{split}"'
            )
    return splits


def _get_sort_key(chat: _Chat) -> tuple[str, str, str, bytes, list[bool]]:
    dialogue_id, turns, kb = chat.dialogue
    kb_json = b"" if kb is None else kb.serialize_tables()
    return chat.digest, dialogue_id, chat.split or "", kb_json, [turn.is_target for turn in turns]
