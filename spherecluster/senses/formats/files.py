"""Protects existing files: atomic writes, and a check that an output is not an input."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

_FLAG_FILE = re.compile(r"^--?flagfile[=\n](.+)$", re.MULTILINE)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Replaces a file only if the `with` block succeeds.

    Args:
        path: The destination. Its parent directories are created.

    Yields:
        The temporary path to write, or `path` itself if it is a pipe or a device.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.touch()
        if path.exists():
            shutil.copymode(path, temporary_path)
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_path(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Rejects an `--out` that is one of the input files, under any spelling or link.

    Args:
        output_path: The value of `--out`.
        input_paths: The files that the command reads. They need not exist.

    Raises:
        ValueError: If writing `output_path` would overwrite one of them.
    """
    # `resolve` also removes "missing/..", which `is_file` alone reports as absent.
    if not (resolved := output_path.resolve()).is_file():
        return
    for path in input_paths:
        if path.exists() and path.samefile(resolved):
            raise ValueError(f"--out={output_path} would overwrite an input, {path}")


def find_flag_files(argv: Iterable[str]) -> set[Path]:
    """Finds the files that absl reads flags from, which it does not record.

    Args:
        argv: A command line that absl has parsed without error.

    Returns:
        The path of each `--flagfile`, including those named in other flag files.
    """
    paths: set[Path] = set()
    pending = [argv]
    while pending:
        for name in _FLAG_FILE.findall("\n".join(map(str.strip, pending.pop()))):
            if (path := Path(name.strip()).expanduser()) not in paths and path.is_file():
                paths.add(path)
                pending.append(path.read_text(errors="replace").splitlines())
    return paths
