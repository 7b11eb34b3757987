"""From text to sentences with datetime slots: tokens, the grammar and the finder."""
