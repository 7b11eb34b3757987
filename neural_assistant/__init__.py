"""A Transformer that reads a dialogue and a knowledge base, and writes an action and a response."""

import lazy_loader

__version__ = "0.2.0.dev0"

# The names are in __init__.pyi, and load on first use: --help and KnowledgeBase need no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
