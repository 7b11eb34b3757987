"""A run's directory, which holds everything needed to resume, evaluate or chat."""

import contextlib
import dataclasses
import functools
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np
from etils import epath

from neural_assistant import sharding
from neural_assistant.config import CORPORA, Config
from neural_assistant.dialogue.actions import Signature
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.formats import files
from neural_assistant.kb.index import Schema
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.registry import get_network_spec
from neural_assistant.nn.parameters import Weights
from neural_assistant.runs import run_files
from neural_assistant.runs.arrays import FlatArrays, compute_checksum, flatten_tree, restore_tree
from neural_assistant.runs.migrations import FORMAT_VERSION, migrate_arrays
from neural_assistant.runs.run_files import KB, MANIFEST, VOCABULARY, WEIGHTS
from neural_assistant.town.tables import generate_town

if TYPE_CHECKING:
    from neural_assistant.runs.checkpoints import Checkpoints

_BUNDLED = epath.Path(__file__).parents[1] / "bundled"
_EXPORT_MARKER = ".unfinished_export"
_EXPORT_FILES = MANIFEST, WEIGHTS, VOCABULARY, KB


@dataclasses.dataclass(frozen=True)
class Run:
    path: epath.Path
    config: Config
    fingerprint: str  # Of the training corpus.
    actions: Mapping[str, Signature] = dataclasses.field(default_factory=dict)
    schema: Schema = dataclasses.field(default_factory=dict)  # The columns seen in training.
    inherited_corpora: Sequence[str] = ()  # The training corpora of `start_from` and its ancestors.
    has_private_kb: bool = False  # Whether the KB is the user's own, and not a public corpus's.
    start_checksum: int | None = None  # Of the weights that `start_from` supplied.

    @classmethod
    def open(cls, workdir: str | os.PathLike[str] | None = None) -> "Run":
        """Opens the run or export in `workdir`, or with None the bundled model."""
        path = _BUNDLED if workdir is None else epath.Path(workdir).expanduser()
        file = path / MANIFEST
        files.invalidate_listings(path)
        if not path.is_dir() or not file.exists():
            raise InputError(f"{path} is not a run: it has no {MANIFEST}")
        manifest = files.read_json(file)
        try:
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} was saved by a newer neural-assistant; upgrade to open it"
                )
            config = Config(**manifest["config"])
            return cls(
                path,
                config,
                manifest["corpus_fingerprint"],
                {name: Signature(**s) for name, s in manifest.get("actions", {}).items()},
                manifest.get("tables", {}),
                manifest.get("inherited", ["multiwoz"] * (config.start_from == "bundled")),
                manifest.get("private_kb", config.data not in CORPORA and (path / KB).exists()),
                manifest.get("start_checksum"),
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged ({error!r})") from error

    @classmethod
    def open_source(cls, config: Config) -> "Run | None":
        """Opens the run that `config.start_from` names, if any."""
        if not config.start_from:
            return None
        return cls.open(None if config.start_from == "bundled" else config.start_from)

    @classmethod
    def find_resumable(cls, workdir: str | os.PathLike[str], config: Config) -> "Run | None":
        """Returns the run of `config` in `workdir`, or None if a new run can start there.

        Raises:
            InputError: `workdir` holds another run, an export or unrelated files.
        """
        path = epath.Path(workdir).expanduser()
        if files.is_remote(path) and files.has_wildcard(path):
            # Deleting an old checkpoint could then delete another run's.
            raise InputError(f"workdir={path} has *, ? or [, which in a bucket is a wildcard")
        run_files.require_unreserved("workdir", path)
        if not (names := files.list_visible_entries(path)):
            return None
        if MANIFEST not in names:
            raise InputError(
                f"{path} is not a run: it has {names[0]!r} but no {MANIFEST}; "
                "give a new or empty directory as workdir"
            )
        run = cls.open(path)
        if run.is_export:
            raise InputError(f"{path} is an export; to train it further, give it as start_from")
        differences = run.config.list_differences(config)
        if differences == ["start_from"] and run._has_started_from(config):
            return run
        if differences:
            stored = ", ".join(f"{name}={getattr(run.config, name)}" for name in differences)
            raise InputError(f"{path} holds a different run ({stored}); choose another workdir")
        return run

    def _has_started_from(self, config: Config) -> bool:
        """Returns whether `config.start_from` is this run's own source, at another path."""
        if not self.config.start_from or not (source := Run.open_source(config)):
            return False
        if self.start_checksum is None:  # The run predates that key.
            return source.vocabulary.model == self.vocabulary.model
        return compute_checksum(source.read_best_arrays()) == self.start_checksum

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Excludes other trainers until the block or the process ends. Buckets have no locks."""
        with contextlib.ExitStack() as stack:
            if sharding.is_writer() and not files.is_remote(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(self.path / run_files.LOCK, blocking=False)
                try:
                    stack.enter_context(lock)
                except filelock.Timeout as error:
                    raise InputError(f"another process is training in {self.path}") from error
            yield

    def write_files(self, kb: KnowledgeBase, vocabulary: Vocabulary) -> None:
        """Writes the manifest first, so that an interrupted write still leaves a resumable run."""
        contents = {MANIFEST: self._encode_manifest(), VOCABULARY: vocabulary.model}
        for name, content in (contents | {KB: kb.serialize_tables()}).items():
            files.write_atomically(self.path / name, content)

    def _encode_manifest(self, **extra_entries: Any) -> bytes:
        manifest = {
            "format_version": FORMAT_VERSION,
            "corpus_fingerprint": self.fingerprint,
            "config": dataclasses.asdict(self.config),
            "actions": {name: signature._asdict() for name, signature in self.actions.items()},
            "tables": self.schema,
            "inherited": self.inherited_corpora,
            "private_kb": self.has_private_kb,
            "start_checksum": self.start_checksum,
        }
        return json.dumps(manifest | extra_entries, indent=2).encode()

    def export(self, output_directory: str | os.PathLike[str], with_kb: bool | None = None) -> None:
        """Writes a small copy to use or share: the best weights in float16, and no local path.

        Args:
            output_directory: A new or empty directory, or that of an export that was interrupted.
            with_kb: Whether to include the KB. None includes only a public corpus's.
        """
        path = epath.Path(output_directory).expanduser()
        run_files.require_unreserved("out", path)
        names = set(files.list_visible_entries(path))
        if names := names - set(_EXPORT_FILES * (path / _EXPORT_MARKER).exists()):
            raise InputError(
                f"{path} is not empty: it has {min(names)!r}; export to a new directory"
            )
        float16_arrays: dict[str, Any] = {
            key: array.astype(np.float16) for key, array in self.read_best_arrays().items()
        }
        np.savez(archive := io.BytesIO(), **float16_arrays)
        contents = {WEIGHTS: archive.getvalue(), VOCABULARY: self.vocabulary.model}
        has_empty_kb = (self.path / KB).exists() and not self.kb
        if has_empty_kb or (not self.has_private_kb if with_kb is None else with_kb):
            contents[KB] = self.kb.serialize_tables()
        shareable = dataclasses.replace(self, config=self.config.strip_paths())
        _write_export(
            path, contents | {MANIFEST: shareable._encode_manifest(trained=self.training_summary)}
        )

    @property
    def is_export(self) -> bool:
        return (self.path / WEIGHTS).exists()

    @property
    def training_summary(self) -> dict[str, int]:
        """The step of the best weights, and the training seconds up to it."""
        if self.is_export:
            return files.read_json(self.path / MANIFEST)["trained"]
        step = self.checkpoints.find_best_step()
        seconds = self.checkpoints.read_metrics()[step]["seconds"]
        return {"step": step, "training_seconds": round(seconds)}

    @property
    def training_corpora(self) -> list[str]:
        """The names of the corpora that the weights were trained on, the earliest first."""
        return list(dict.fromkeys([*self.inherited_corpora, self.config.strip_paths().data]))

    @property
    def parameter_count(self) -> int:
        return sum(array.size for array in flatten_tree(self._get_abstract_weights()).values())

    def _get_abstract_weights(self) -> Weights:
        return get_network_spec(self.config, len(self.vocabulary)).get_abstract_weights()

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        file = self.path / VOCABULARY
        try:
            return Vocabulary(file.read_bytes())
        except (OSError, RuntimeError) as error:
            raise InputError(f"{file} is missing or damaged") from error

    @functools.cached_property
    def kb(self) -> KnowledgeBase:
        """The stored KB. An export that omits a public corpus's KB has the generated town."""
        if not self.is_export or (self.path / KB).exists():
            return KnowledgeBase.load(self.path / KB)
        if self.has_private_kb and self.config.kb_mode != "none":
            raise InputError(
                f"{self.path} was exported without its KB; give one with --kb=PATH, or in Python "
                "with kb=, or export the run again with --with_kb"
            )
        return generate_town()

    @functools.cached_property
    def checkpoints(self) -> "Checkpoints":
        from neural_assistant.runs.checkpoints import Checkpoints  # Orbax takes seconds to import.

        return Checkpoints(self.path / run_files.CHECKPOINTS)

    def load_best_weights(self) -> Weights:
        """Returns `read_best_arrays` as the weights of the run's model.

        Raises:
            InputError: The model is not registered, or now has other parameters.
        """
        abstract = self._get_abstract_weights()
        return restore_tree(self.read_best_arrays(), abstract, self.path)

    def read_best_arrays(self) -> FlatArrays:
        """Reads the weights of an export, or of the readable checkpoint of lowest dev loss."""
        if not self.is_export:
            return self.checkpoints.load_best(["weights"])[1]["weights"]
        try:
            return migrate_arrays(np.load(io.BytesIO((self.path / WEIGHTS).read_bytes())))
        except (EOFError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path / WEIGHTS} is damaged ({error!r})") from error


def _write_export(directory: epath.Path, contents: Mapping[str, bytes]) -> None:
    """Writes all of `contents` or none. After a kill, the marker lets a retry replace the files."""

    def remove_files() -> None:
        for name in _EXPORT_FILES:
            (directory / name).unlink(missing_ok=True)

    directory.mkdir(parents=True, exist_ok=True)
    files.write_atomically(directory / _EXPORT_MARKER, b"")
    try:
        remove_files()
        for name, content in contents.items():
            files.write_atomically(directory / name, content)
    except BaseException:
        remove_files()
        raise
    finally:
        (directory / _EXPORT_MARKER).unlink()
