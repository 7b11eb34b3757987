"""Loads each benchmark's directory as a corpus."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from neural_assistant.data import archives, multiwoz
from neural_assistant.data.archives import File, FileTree
from neural_assistant.data.benchmarks import glmp, single_domain, smd, tokenization
from neural_assistant.data.benchmarks.glmp import Entry
from neural_assistant.data.benchmarks.scoring import BenchmarkScorer
from neural_assistant.dialogue.types import SPLITS, Corpus, Dialogue, Turn
from neural_assistant.errors import InputError
from neural_assistant.formats.files import read_json
from neural_assistant.kb.knowledge_base import KnowledgeBase, Record, format_value

Splits = Mapping[str, Sequence[Entry]]


def load_benchmark(name: str, path: str | None, encoding: str | None = None) -> Corpus:
    """Reads a benchmark.

    Args:
        name: One of `BENCHMARKS`.
        path: A directory or archive with the files listed in docs/benchmarks.md.
        encoding: The text encoding; UTF-8 if None.

    Returns:
        The corpus, with its scorer.
    """
    if not path:
        raise InputError(f"data={name} needs data_dir; docs/benchmarks.md says where to get it")
    loaders = {
        "smd": _load_smd,
        "camrest": _load_camrest,
        "multiwoz_single_domain": _load_single_domain,
    }
    with archives.open_file_tree(path, name) as files:
        return loaders[name](files, encoding)


def _load_smd(files: FileTree, encoding: str | None) -> Corpus:
    glmp_directory: Any = files.require_file("test.txt").parent
    # The original release has a file of the same name with different spellings.
    entities = _read_entities(glmp_directory / "kvret_entities.json")

    def rebuild_train_split() -> list[Entry]:
        return smd.read_entries(files.require_file("kvret_train_public.json"), "train", entities)

    splits = _read_splits(files, encoding, rebuild_train_split)
    kb = _build_covering_kb(splits["train"])
    tokenizer = tokenization.EntityTokenizer(tokenization.normalize_smd_text, entities)
    return _build_corpus("smd", splits, kb, entities, tokenizer, leak=None)


def _load_camrest(files: FileTree, encoding: str | None) -> Corpus:
    splits = {
        s: glmp.read_entries(files.require_file(f"{s}.txt"), encoding, "restaurant") for s in SPLITS
    }
    entities = _read_entities(files.require_file("camrest676-entities.json"))
    rows = KnowledgeBase({"restaurant": read_json(files.require_file("CamRestDB.json"))}).tables
    kb = KnowledgeBase({"restaurant": list(map(_convert_record_to_glmp, rows["restaurant"]))})
    leak = "each dialogue's KB holds the records that its gold state selects"
    tokenizer = _build_tokenizer(tokenization.normalize_camrest_text, splits)
    return _build_corpus("camrest", splits, kb, entities, tokenizer, leak)


def _convert_record_to_glmp(record: Record) -> Record:
    cells = {
        c: format_value(value).lower() for c, value in record.items() if c not in ("id", "type")
    }
    return {c: re.sub(r"\W", "", text) if c == "postcode" else text for c, text in cells.items()}


def _load_single_domain(files: FileTree, encoding: str | None) -> Corpus:
    def rebuild_train_split() -> list[Entry]:
        ids_file = files.require_file("train_ids.tsv")
        multiwoz_directory = files.root.absolute().parent / "multiwoz"
        if not multiwoz_directory.exists():
            raise InputError(
                f"{files.root} has no train.txt; rebuilding it needs {multiwoz_directory}"
            )
        return single_domain.rebuild_entries(
            ids_file, multiwoz.load_multiwoz(multiwoz_directory), encoding
        )

    splits = _read_splits(files, encoding, rebuild_train_split)
    tables: dict[str, dict[str, Record]] = {}
    for entry in (entry for split in SPLITS for entry in splits[split]):
        for record in entry.build_records():
            shared_record = {
                c: text for c, text in record.items() if c not in glmp.DIALOGUE_COLUMNS
            }
            tables.setdefault(entry.domain, {})[record["name"]] = shared_record
    kb = KnowledgeBase({t: [rows[name] for name in sorted(rows)] for t, rows in tables.items()})
    entities = _read_entities(files.require_file("global_entities.json"))
    leak = "each dialogue's KB holds the places, count and reference that its responses give"
    tokenizer = _build_tokenizer(tokenization.normalize_single_domain_text, splits)
    return _build_corpus("multiwoz_single_domain", splits, kb, entities, tokenizer, leak)


def _read_splits(
    files: FileTree, encoding: str | None, rebuild_train_split: Callable[[], list[Entry]]
) -> Splits:
    held_out = {
        s: glmp.read_entries(files.require_file(f"{s}.txt"), encoding) for s in ("dev", "test")
    }
    file = files.find_file("train.txt")
    return {
        "train": rebuild_train_split() if file is None else glmp.read_entries(file, encoding),
        **held_out,
    }


def _read_entities(file: File) -> frozenset[str]:
    """Reads the global entity list. SMD's contains records as well as strings."""
    try:
        items = [item for group in read_json(file).values() for item in group]
        texts = [t for item in items for t in (item.values() if isinstance(item, dict) else [item])]
        return frozenset(text.lower().replace(" ", "_") for text in texts)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{file} must map each entity type to a list of strings") from error


def _build_tokenizer(
    normalize_text: Callable[[str], str], splits: Splits
) -> tokenization.EntityTokenizer:
    """Uses the values of all dialogues, so that a wrong value from the whole KB is counted."""
    facts = {fact for entries in splits.values() for entry in entries for fact in entry.facts}
    record_facts = [fact for fact in facts if fact[1] not in glmp.DIALOGUE_COLUMNS]
    return tokenization.EntityTokenizer(
        normalize_text, {token for fact in record_facts for token in (fact[0], fact[-1])}
    )


def _build_covering_kb(entries: Iterable[Entry]) -> KnowledgeBase:
    """Selects records that together contain every value, since SMD has no global KB."""
    tables: dict[str, list[Record]] = {}
    seen: set[tuple[str, str]] = set()
    for entry in entries:
        for record in entry.build_records():
            if not seen.issuperset(record.items()):
                seen.update(record.items())
                tables.setdefault(entry.domain, []).append(record)
    return KnowledgeBase(tables)


def _build_corpus(
    name: str,
    splits: Splits,
    kb: KnowledgeBase,
    entities: frozenset[str],
    tokenizer: tokenization.EntityTokenizer,
    leak: str | None,
) -> Corpus:
    def build_dialogue(entry: Entry) -> Dialogue:
        texts = (map(tokenization.detokenize_text, exchange[:2]) for exchange in entry.exchanges)
        return Dialogue(
            entry.id, tuple(Turn(user, system) for user, system in texts), entry.build_kb()
        )

    entries = {entry.id: entry for split_entries in splits.values() for entry in split_entries}
    dialogues = {
        split: list(map(build_dialogue, split_entries)) for split, split_entries in splits.items()
    }
    return Corpus(name, dialogues, kb, scorer=BenchmarkScorer(entries, entities, tokenizer, leak))
