"""The knowledge base, its typed values and index, and the linker that finds them in text."""
