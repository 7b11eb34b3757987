"""What the scikit-learn estimators share: input handling, initialisation and restarts."""
