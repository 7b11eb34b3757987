"""The KB modes, and the labels that each of them leaks."""

import dataclasses
import re

from neural_assistant.errors import InputError

KB_MODES = ("none", "oracle", "weak", "sampled", "all")
_LEAKS = {
    "oracle": "the triples are chosen with the gold belief state",
    "weak": "the triples are chosen with the reference response",
    "sampled": "the positive triples are chosen with the reference response",
}


@dataclasses.dataclass(frozen=True)
class KBSetting:
    """The triples that an example attends to. `size` is their count if `sampled`, else a cap."""

    mode: str = "all"
    size: int | None = None

    def __post_init__(self) -> None:
        if self.mode not in KB_MODES:
            raise InputError(f"unknown kb_mode {self.mode!r}; choose from {', '.join(KB_MODES)}")
        if self.size is not None and self.size < 1:
            raise InputError(f"kb_size is {self.size}; give at least 1, or kb_mode=none for no KB")
        if self.size is not None and self.mode in ("none", "all"):
            raise InputError(f"kb_size={self.size} contradicts kb_mode={self.mode}")
        if self.size is None and self.mode == "sampled":
            raise InputError("kb_mode=sampled needs a number as kb_size")

    @classmethod
    def parse_flags(
        cls, mode: str | None, size: int | str | None, default_mode: str = "all"
    ) -> "KBSetting":
        """Parses `kb_mode` and `kb_size`.

        Args:
            mode: One of `KB_MODES`, or None for the default.
            size: An integer or its digits; "all" or None for no limit.
            default_mode: The default mode. If it is "all", an integer `size` implies "sampled".

        Returns:
            The validated setting.
        """
        if size is None or size == "all":
            return cls(mode or default_mode)
        if not re.fullmatch(r"-?[0-9]+", str(size)):
            raise InputError(f"kb_size is {size!r}; give a whole number or 'all'")
        return cls(mode or ("sampled" if default_mode == "all" else default_mode), int(size))

    @property
    def leak(self) -> str | None:
        """How this setting uses labels that a deployed model would not have, if it does."""
        return _LEAKS.get(self.mode)

    def __str__(self) -> str:
        name = f"kb_mode={self.mode}" + (f", kb_size={self.size}" if self.size else "")
        return f"{name} (LEAKS: {self.leak})" if self.leak else f"{name} (no leak)"
