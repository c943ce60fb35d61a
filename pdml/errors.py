"""The one error that users are meant to see."""


class PdmlError(ValueError):
    """Something the user can put right. The command line prints it without a traceback."""
