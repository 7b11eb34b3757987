"""MultiWOZ: the parser, the TFDS builder, and the inference of booking outcomes."""

from neural_assistant.data.multiwoz.parser import TABLES, load_multiwoz

__all__ = ["TABLES", "load_multiwoz"]
