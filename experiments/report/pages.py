"""Markdown tables, and the generated blocks between <!-- NAME --> and <!-- /NAME --> in pages."""

import pathlib
import re
from collections.abc import Iterable, Mapping, Sequence

_ROOT = pathlib.Path(__file__).parents[2]
_BLOCK_PATTERN = re.compile(r"<!-- (\w+) -->\n.*?<!-- /\1 -->", re.DOTALL)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Formats a Markdown table.

    Args:
        header: The column titles.
        rows: The entries of each row, one per column.

    Returns:
        The table, or an empty string if `rows` is empty.
    """
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def list_pages() -> list[pathlib.Path]:
    """Returns the paths of the Markdown pages that may contain generated blocks."""
    return [*_ROOT.glob("docs/*.md"), *_ROOT.glob("experiments/results/*/README.md")]


def replace_blocks(text: str, blocks: Mapping[str, str]) -> str:
    """Replaces the content of a page's generated blocks.

    Args:
        text: The page's Markdown.
        blocks: The new content, by block name. Other blocks are unchanged.

    Returns:
        The updated Markdown.
    """

    def format_block(match: re.Match[str]) -> str:
        name = match[1]
        return f"<!-- {name} -->\n{blocks[name]}\n<!-- /{name} -->" if name in blocks else match[0]

    return _BLOCK_PATTERN.sub(format_block, text)


def update_pages(blocks: Mapping[str, str]) -> None:
    """Rewrites the generated blocks in the files of `list_pages`.

    Args:
        blocks: The new content, by block name.
    """
    for path in list_pages():
        path.write_text(replace_blocks(path.read_text("utf-8"), blocks), "utf-8")
