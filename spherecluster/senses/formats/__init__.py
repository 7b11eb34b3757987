"""File and display formats: corpora, mail, the model file, reports and reviews."""
