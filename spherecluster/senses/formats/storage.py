"""The model file: a NumPy .npz of plain arrays, one of which is a JSON header. No pickle.

Version 1's header has `format`, `version`, `config`, `identity`, `marks`, and `state`, which names
every feature, word and rule that the arrays index. So a release may add features or rules and still
read old files. Any other change needs a new version, and `read_model` must still read version 1.
"""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from spherecluster.senses.formats.files import write_atomically
from spherecluster.senses.formats.json_text import parse_json

FORMAT = "datetime-senses"
VERSION = 1


def write_model(path: Path, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Writes a model file atomically.

    Args:
        path: The destination.
        header: JSON-serialisable fields. The format's name and version are added.
        arrays: The arrays, by name.
    """
    encoded = json.dumps({"format": FORMAT, "version": VERSION} | header).encode()
    with write_atomically(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, header=np.frombuffer(encoded, np.uint8), **arrays)


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Reads a model file.

    Args:
        path: The file.

    Returns:
        The header and the arrays.

    Raises:
        ValueError: If the file is damaged, has another format or has a newer version.
    """
    with path.open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = parse_json(arrays.pop("header").tobytes().decode())
            if header["format"] != FORMAT:
                raise ValueError(header["format"])
            is_newer = header["version"] > VERSION
        except (ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a datetime-senses model, or is damaged") from error
    if is_newer:
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads up to "
            f"{VERSION}: upgrade to open it"
        )
    return header, arrays
