"""Rebuilds a split of single-domain MultiWOZ (Qin et al. 2020) from MultiWOZ and a list of ids.

The original sampled each KB from dialogue acts, so the result is similar but not identical.
"""

import functools
import random
import re
from collections.abc import Mapping

from neural_assistant.data.archives import File
from neural_assistant.data.benchmarks import tokenization
from neural_assistant.data.benchmarks.glmp import Entry, Exchange
from neural_assistant.dialogue.types import Corpus, Dialogue
from neural_assistant.errors import InputError
from neural_assistant.formats.text_files import read_text
from neural_assistant.kb.knowledge_base import Record

_DOMAINS = ("attraction", "hotel", "restaurant")
_COLUMNS = ("name", "address", "area", "food", "phone", "postcode", "pricerange", "stars", "type")
_RECORD_COUNT = 6  # The original has seven, of which about one is a duplicate.
_REFERENCE = re.compile(r"\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{8}\b")
_CHOICE = re.compile(
    r"\b(?:are|is|have|found|got|show(?:ing)?|see) (?:only |about |over |a total of )?"
    r"(\d{1,3}|one|two|three|four|five|six|seven|eight|nine|ten|several|many|quite a few|"
    r"a number of|a couple of|a lot of|(?<=have )a few|(?<=are )a few|plenty|multiple|lots)\b"
    r"(?![-:.]\d| ?-? ?stars?| (?:people|nights?|pounds?)| [a-z ]{3,12} (?:road|street|lane))"
)

TokenizedRecord = Mapping[str, str]


def rebuild_entries(ids_file: File, multiwoz: Corpus, encoding: str | None = None) -> list[Entry]:
    """Converts MultiWOZ dialogues to the GLMP format.

    Args:
        ids_file: A dialogue id and a domain on each line. Ids that `multiwoz` lacks are skipped.
        multiwoz: The full corpus.
        encoding: The text encoding; UTF-8 if None.

    Returns:
        One entry per dialogue.
    """
    dialogues = {d.id: d for split in multiwoz.splits.values() for d in split}
    records = {
        domain: list(map(_tokenize_record, multiwoz.kb.tables[domain])) for domain in _DOMAINS
    }
    entries = []
    for number, line in enumerate(read_text(ids_file, encoding).split("\n"), 1):
        match line.split():
            case [dialogue_id, domain] if domain in _DOMAINS:
                if dialogue_id in dialogues:
                    entries.append(_build_entry(dialogues[dialogue_id], domain, records[domain]))
            case [_, *_]:
                raise InputError(f"{ids_file}, line {number}: expected an id and one of {_DOMAINS}")
    return entries


def _tokenize_record(record: Record) -> TokenizedRecord:
    texts = {c: record[c] + " star" * (c == "stars") for c in _COLUMNS if c in record}
    tokenizer = tokenization.EntityTokenizer(tokenization.normalize_single_domain_text, ())
    return {
        column: tokenization.join_words(tokenizer(t)) for column, t in texts.items() if t != "?"
    }


def _build_entry(dialogue: Dialogue, domain: str, records: list[TokenizedRecord]) -> Entry:
    rng = random.Random(dialogue.id)
    texts = [text for turn in dialogue.turns for text in (turn.user, turn.response)]
    responses = " ".join(texts[1::2]).lower()
    dialogue_text = f" {' '.join(map(_normalize_words, texts))} "

    def is_value_mentioned(record: TokenizedRecord, column: str) -> bool:
        return (
            column in record
            and f" {_normalize_words(record[column]).removeprefix('the ')} " in dialogue_text
        )

    def rank_record(record: TokenizedRecord) -> tuple[bool, float]:
        """Ranks named records first, and then those with the most mentioned values."""
        mention_count = sum(is_value_mentioned(record, column) for column in record)
        is_named = is_value_mentioned(record, "name") or mention_count > 4
        return is_named, mention_count + 2 * rng.random()

    selected = sorted(records, key=rank_record, reverse=True)[:_RECORD_COUNT]
    rng.shuffle(selected)
    matches = {"choice": _CHOICE.findall(responses), "ref": _REFERENCE.findall(responses)}
    dialogue_fields = {
        column: tokenization.join_words(candidates[0])
        for column, candidates in matches.items()
        if candidates
    }
    facts = [
        (record["name"], column, value)
        for record in selected
        for column, value in {**record, **dialogue_fields}.items()
        if column != "name"
    ]
    entry = Entry(dialogue.id, domain, facts, [])
    values = entry.collect_values()
    tokenizer = tokenization.EntityTokenizer(tokenization.normalize_single_domain_text, values)
    messages = list(map(tokenizer, texts))
    exchanges = [
        Exchange(user, system, values.intersection(system.split()))
        for user, system in zip(messages[::2], messages[1::2], strict=True)
    ]
    return entry._replace(exchanges=exchanges)


@functools.lru_cache(2**12)
def _normalize_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))
