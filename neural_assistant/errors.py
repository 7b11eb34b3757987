"""The errors that a user can fix. The command line prints each as one line."""


class InputError(ValueError):
    """A setting, file or directory that cannot be used; the message names the cause."""


class DivergedError(RuntimeError):
    """Training stopped because the loss is no longer finite."""
