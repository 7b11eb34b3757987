"""The TFDS builder that downloads and verifies the official MultiWOZ 2.1 and its tables."""

import json
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums, download_manager

from neural_assistant.data.multiwoz import parser
from neural_assistant.dialogue.types import SPLITS, Action, Corpus, Dialogue, Turn
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase

_COMMIT = "fe0c8e65cfcd8462bd33c86e35f21addc84ca82b"
_ARCHIVE = "data/MultiWOZ_2.1.zip"


class Multiwoz(tfds.core.GeneratorBasedBuilder):
    """One record per dialogue, with each turn's labels as JSON. The KB is in the metadata."""

    VERSION = tfds.core.Version("1.0.0")
    ROOT = f"https://raw.githubusercontent.com/budzianowski/multiwoz/{_COMMIT}"
    FILES: ClassVar[dict[str, tuple[int, str]]] = {  # Size and SHA-256.
        _ARCHIVE: (20241542, "8db3f6afe591383b8523b271f07727693e73012ecce47f3ac7987191e09b7523"),
        "db/attraction_db.json": (
            35731,
            "2aacc620af4025f1eada5ec83057a866f8e8b72b529f71d2f8bf93bcdd8f8751",
        ),
        "db/hospital_db.json": (
            7291,
            "51282ab30346d4e826fbdf6a668d346f4b1e72425190d62048a7c471ffba5020",
        ),
        "db/hotel_db.json": (
            18241,
            "7f7d0fa564f6735b6a168a3ab72c7ca6f1180c49fa8a285bd9ebf7dac10e5e45",
        ),
        "db/police_db.json": (
            149,
            "d9c2b200fa2dd61b04ce2fe520b0b79dfa68d8b895806cfec6e8a8d3cffa9193",
        ),
        "db/restaurant_db.json": (
            56391,
            "7864b4e36027af0907d6afe9ed962fecd6c6966cd626b8ae9341708a04ea201a",
        ),
        "db/train_db.json": (
            748675,
            "4818e735bae20690f6d0d06bb2ae8eec1981c0b680258a970dc01c9073f3fec9",
        ),
    }

    @property
    def url_infos(self) -> dict[str, checksums.UrlInfo]:
        return {
            f"{self.ROOT}/{file}": checksums.UrlInfo(size, digest, pathlib.PurePath(file).name)
            for file, (size, digest) in self.FILES.items()
        }

    def _info(self) -> tfds.core.DatasetInfo:
        turn = {name: tfds.features.Text() for name in ("user", "response", "labels")}
        features = {"id": tfds.features.Text(), "turns": tfds.features.Sequence(turn)}
        return tfds.core.DatasetInfo(
            builder=self,
            description="MultiWOZ 2.1 (Budzianowski et al. 2018; Eric et al. 2020), MIT licence.",
            homepage="https://github.com/budzianowski/multiwoz",
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
        )

    def _split_generators(self, manager: tfds.download.DownloadManager) -> dict[str, Any]:
        paths = manager.download({file: f"{self.ROOT}/{file}" for file in self.FILES})
        tables = {table: pathlib.Path(paths[f"db/{table}_db.json"]) for table in parser.TABLES}
        corpus = parser.load_multiwoz(paths[_ARCHIVE], tables)
        # Stored as text, to keep the order.
        self.info.metadata["tables"] = corpus.kb.serialize_tables().decode()
        return {split: self._generate_examples(corpus.get_split(split)) for split in SPLITS}

    def _generate_examples(self, dialogues: Sequence[Dialogue]) -> Iterator[tuple[str, Any]]:
        for name, turns, _ in dialogues:
            rows = [
                {"user": user, "response": response, "labels": json.dumps(labels)}
                for user, response, *labels in (turn[:5] for turn in turns)
            ]
            yield name, {"id": name, "turns": rows}


def download_corpus(cache_directory: str | None = None) -> Corpus:
    """Downloads and prepares the corpus on first use, and then reads the prepared copy.

    Args:
        cache_directory: Where TFDS stores it; by default TFDS's data directory.

    Returns:
        The corpus and its KB.
    """
    builder = Multiwoz(data_dir=cache_directory, file_format="parquet")
    options = tfds.download.DownloadConfig(try_download_gcs=False, force_checksums_validation=True)
    try:
        builder.download_and_prepare(download_config=options)
    except (
        OSError,
        tfds.download.DownloadError,
        download_manager.NonMatchingChecksumError,
    ) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"cannot download MultiWOZ ({cause}); give a copy as data_dir") from error
    # TFDS shuffles its records.
    splits = {split: sorted(map(_parse_record, builder.as_data_source(split))) for split in SPLITS}
    return Corpus("multiwoz", splits, KnowledgeBase(json.loads(builder.info.metadata["tables"])))


def _parse_record(record: dict[str, Any]) -> Dialogue:
    def parse_actions(pairs: list[Any] | None) -> tuple[Action, ...] | None:
        return None if pairs is None else tuple(Action(*pair) for pair in pairs)

    turns, columns = [], (record["turns"][name] for name in ("user", "response", "labels"))
    for user, response, labels in zip(*columns, strict=True):
        action_pairs, state, booked = json.loads(labels)
        turns.append(
            Turn(
                user.decode(),
                response.decode(),
                parse_actions(action_pairs),
                parse_actions(state),
                (*booked,),
            )
        )
    return Dialogue(record["id"].decode(), tuple(turns))
