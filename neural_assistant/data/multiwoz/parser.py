"""Parses MultiWOZ 2.0, 2.1, 2.2 (converted) and 2.4 from a directory or a zip archive."""

import os
from collections.abc import Mapping
from typing import Any

from neural_assistant.data import archives
from neural_assistant.data.archives import File
from neural_assistant.dialogue.types import SPLITS, Action, Corpus, Dialogue, Turn
from neural_assistant.errors import InputError
from neural_assistant.formats.files import read_json
from neural_assistant.kb.knowledge_base import KnowledgeBase

TABLES = ("attraction", "hospital", "hotel", "police", "restaurant", "train")
_BOOKABLE_DOMAINS = ("hotel", "restaurant", "train")
_UNFILLED_VALUES = ("", "none", "not mentioned")
# Versions 2.0 and 2.4 use the extension .json, but also have one id per line.
_SPLIT_LISTS = {
    "dev": ("valListFile.txt", "valListFile.json"),
    "test": ("testListFile.txt", "testListFile.json"),
}
# Copies rebuilt from other releases mark dialogues whose empty slots only mean "unknown".
_UNLABELLED_SOURCES = ("none", "booked_flags_only")
_DATA_REMEDY = "for version 2.2, save the output of its convert_to_multiwoz_format.py as data.json"
_LIST_REMEDY = "for version 2.2, copy it from version 2.1"
_TABLE_REMEDY = "copy the db/ directory of the official repository there"


def load_multiwoz(path: str | os.PathLike[str], tables: Mapping[str, File] | None = None) -> Corpus:
    """Reads the corpus.

    Args:
        path: A directory or archive that contains the files listed in docs/data.md.
        tables: A file for each of `TABLES`; by default those under `path`.

    Returns:
        The corpus and its KB.
    """
    with archives.open_file_tree(path, "MultiWOZ") as files:
        data_file = files.require_file("data.json", remedy=_DATA_REMEDY)
        split_files = {
            split: files.require_file(*names, remedy=_LIST_REMEDY)
            for split, names in _SPLIT_LISTS.items()
        }
        tables = tables or {
            table: files.require_file(f"{table}_db.json", remedy=_TABLE_REMEDY) for table in TABLES
        }
        kb = KnowledgeBase({table: read_json(tables[table]) for table in TABLES})
        return Corpus("multiwoz", _parse_splits(data_file, split_files), kb)


def _parse_splits(data_file: File, split_files: Mapping[str, File]) -> dict[str, list[Dialogue]]:
    raw = read_json(data_file)
    if not isinstance(raw, dict):
        raise InputError(f"{data_file} must be one object that maps ids to dialogues")
    split_by_id: dict[str, str] = {}
    for split, file in split_files.items():
        for dialogue_id in file.read_text(encoding="utf-8-sig", errors="replace").split():
            if dialogue_id not in raw:
                raise InputError(f"{file} lists {dialogue_id}, which is not in {data_file}")
            if split_by_id.setdefault(dialogue_id, split) != split:
                raise InputError(
                    f"{file} lists {dialogue_id}, which is in the other split's list too"
                )
    splits: dict[str, list[Dialogue]] = {split: [] for split in SPLITS}
    for dialogue_id in sorted(raw):
        try:
            splits[split_by_id.get(dialogue_id, "train")].append(
                _parse_dialogue(dialogue_id, raw[dialogue_id])
            )
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{data_file}: {dialogue_id} is not a MultiWOZ dialogue ({error!r})"
            ) from error
    return splits


def _parse_dialogue(dialogue_id: str, raw: Mapping[str, Any]) -> Dialogue:
    log, turns = raw["log"], []
    previous_booking: dict[str, dict[str, str]] = {}
    for user, system in zip(log[::2], log[1::2], strict=False):
        texts = user["text"].strip(), system["text"].strip()
        if raw.get("state_source") in _UNLABELLED_SOURCES:
            turns.append(Turn(*texts, actions=None, state=None))
            continue
        domains = sorted(system["metadata"].items())
        booking = {
            domain: _parse_slots(slots.get("book", {}), previous_booking.get(domain, {}))
            for domain, slots in domains
        }
        actions = tuple(
            Action(f"{domain}-book", booking[domain])
            for domain in _BOOKABLE_DOMAINS
            if booking.get(domain) and booking[domain] != previous_booking.get(domain)
        )
        state = tuple(
            Action(domain, filled)
            for domain, slots in domains
            if (filled := _parse_slots(slots.get("semi", {}), {}) | booking[domain])
        )
        booked = tuple(
            record
            for _, slots in domains
            for entry in slots.get("book", {}).get("booked", ())
            if (record := _select_value(entry.get("name") or entry.get("trainID")))
        )
        turns.append(Turn(*texts, actions, state, booked))
        previous_booking = booking
    return Dialogue(dialogue_id, tuple(turns))


def _parse_slots(slots: Mapping[str, Any], previous: Mapping[str, str]) -> dict[str, str]:
    """Returns the filled slots, sorted because files list them in varying order."""
    filled = {}
    for slot, value in sorted(slots.items()):
        if value != "" and slot not in ("booked", "ticket"):
            if not isinstance(value, str):
                value = _select_value(value, previous.get(slot.lower()))
            if value not in _UNFILLED_VALUES:
                filled[slot.lower()] = value
    return filled


def _select_value(value: Any, previous: str | None = None) -> str:
    """Returns a slot's text. In version 2.2 a slot is a list of equivalent spellings.

    The `previous` spelling is kept while it is listed, or a new spelling would count as an action.
    """
    if isinstance(value, list):
        value = previous if previous in value else next(iter(value), None)
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"a slot must be text or a list of texts; got {type(value).__name__}")
    return "" if value is None else str(value)
