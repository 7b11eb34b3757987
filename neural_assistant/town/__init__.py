"""A synthetic town with MultiWOZ's columns, a dialogue generator, and the examiner."""
