"""File input and output on a disk or in a bucket, with errors that name the file."""

import contextlib
import json
import os
import pathlib
import re
import shutil
from collections.abc import Iterator
from typing import Any, Protocol

from etils import epath
from etils.epath.backend import fsspec_backend

from neural_assistant.errors import InputError

_SYSTEM_ENTRIES = ("lost+found", "desktop.ini", "Thumbs.db")


class Readable(Protocol):
    """A path on disk, in a bucket or inside a zip archive."""

    def read_bytes(self) -> bytes: ...


def read_json(path: Readable) -> Any:
    """Returns the parsed content of `path`, or raises an `InputError` that names it."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: the JSON is nested too deeply") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 JSON: {error}") from error


def is_remote(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` is a URL, such as gs://BUCKET/NAME."""
    return "://" in os.fspath(path)


def has_wildcard(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` has a character that is special in a glob pattern."""
    return bool(re.search(r"[*?\[]", os.fspath(path)))


def invalidate_listings(path: epath.Path) -> None:
    """Drops fsspec's cached listings, which miss the writes of TensorStore and of other hosts."""
    if is_remote(path):
        fsspec_backend.fs(path).invalidate_cache()


def list_visible_entries(directory: epath.Path) -> list[str]:
    """Returns the sorted names in `directory`, except hidden ones and the operating system's."""
    invalidate_listings(directory)
    if not directory.exists():
        return []
    if not directory.is_dir():
        raise InputError(f"{directory} is a file, not a directory")
    names = (path.name for path in directory.iterdir() if path != directory)
    return sorted(n for n in names if not n.startswith(".") and n not in _SYSTEM_ENTRIES)


@contextlib.contextmanager
def report_write_errors(path: epath.Path) -> Iterator[None]:
    """Converts an `OSError`, which names no file after a failed write, to an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: epath.Path, content: bytes) -> None:
    """Leaves either the old file or all of the new one, even if the process is killed."""
    with report_write_errors(path):
        # An upload is already atomic. A pipe or a device cannot be replaced.
        if is_remote(path) or (path.exists() and not pathlib.Path(path).is_file()):
            path.write_bytes(content)
            return
        target = pathlib.Path(path).resolve()
        temporary = target.with_name(f".{target.name}.partial")
        try:
            temporary.write_bytes(content)
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def append_bytes(path: epath.Path, content: bytes) -> None:
    """Appends to an existing file. An object in a bucket is immutable, so it is uploaded again."""
    with report_write_errors(path):
        if is_remote(path):
            path.write_bytes(path.read_bytes() + content)
        else:
            with pathlib.Path(path).open("ab") as file:
                file.write(content)
