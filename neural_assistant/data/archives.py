"""Finds a corpus's files in a directory tree that may contain zip archives."""

import contextlib
import io
import os
import pathlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator

from neural_assistant.errors import InputError

File = pathlib.Path | zipfile.Path

_MAX_DEPTH = 4  # A directory, its data/, an archive, and the archive's top directory.


class FileTree:
    """The files under a directory or archive, including nested archives, searched breadth first."""

    def __init__(self, root: pathlib.Path, corpus_name: str) -> None:
        """Lists the top level.

        Args:
            root: A directory or zip archive.
            corpus_name: The name to use in error messages.
        """
        self.root, self._corpus_name = root, corpus_name
        self._levels = [_list_children(root if root.is_dir() else zipfile.Path(root))]

    def find_file(self, *names: str) -> File | None:
        """Finds the shallowest file with one of the names. Differing matches are an error.

        Args:
            *names: Alternative file names.

        Returns:
            The file, or None.
        """
        for depth in range(_MAX_DEPTH):
            if depth == len(self._levels):
                self._levels.append(
                    [child for entry in self._levels[-1] for child in _list_children(entry)]
                )
            matches = [entry for entry in self._levels[depth] if entry.name in names]
            if len({entry.read_bytes() for entry in matches[1:] and matches}) > 1:
                raise InputError(
                    f"{matches[0]} and {matches[1]} differ; give the path of one version"
                )
            if matches:
                return matches[0]
        return None

    def require_file(self, *names: str, remedy: str = "") -> File:
        """Calls `find_file`, and raises `InputError` if there is no match.

        Args:
            *names: Alternative file names.
            remedy: Advice to append to the error message.

        Returns:
            The file.
        """
        if (file := self.find_file(*names)) is None:
            problem = f"{self.root} has no {names[0]}, which {self._corpus_name} needs"
            raise InputError(f"{problem}; {remedy}" if remedy else problem)
        return file


@contextlib.contextmanager
def open_file_tree(path: str | os.PathLike[str], corpus_name: str) -> Iterator[FileTree]:
    """Opens a directory or archive, converting zip errors in the block to `InputError`.

    Args:
        path: A directory or zip archive.
        corpus_name: The name to use in error messages.

    Yields:
        The file tree.
    """
    root = pathlib.Path(path).expanduser()
    if not root.exists():
        raise InputError(f"there is no {corpus_name} directory or archive at {root}")
    try:
        yield FileTree(root, corpus_name)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{root} is or holds a damaged zip archive: {error}") from error


def _list_children(entry: File) -> list[File]:
    if entry.is_file() and entry.name.endswith(".zip"):
        archive = zipfile.ZipFile(
            entry if isinstance(entry, pathlib.Path) else io.BytesIO(entry.read_bytes())
        )
        archive.filename = str(entry)
        entry = zipfile.Path(archive)
    children: Iterable[File] = entry.iterdir() if entry.is_dir() else ()
    return [child for child in children if not child.name.startswith(".")]
