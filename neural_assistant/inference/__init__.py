"""A trained model that answers dialogues."""
