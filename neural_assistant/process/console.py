"""Terminal output that the command and the experiments share."""

import contextlib
import io
import sys
from collections.abc import Iterator

from absl import flags

from neural_assistant.dialogue.text import sanitize_line
from neural_assistant.errors import DivergedError, InputError


def print_status(message: str) -> None:
    """Prints one line to standard error."""
    print(sanitize_line(message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def configure_console(error_prefix: str) -> Iterator[None]:
    """Escapes output that the locale cannot encode, and exits with one line on a user's error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (InputError, DivergedError, flags.Error, OSError) as error:
        sys.exit(f"{error_prefix}: {sanitize_line(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
