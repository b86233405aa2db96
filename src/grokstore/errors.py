"""The errors that a user can act on. The command line prints them without a traceback."""


class GrokstoreError(Exception):
    """Something was refused or failed; the message names the cause and the next step."""


class StoreError(GrokstoreError):
    """A store cannot be read or changed as asked."""


class SelectionError(StoreError, ValueError):
    """A store has no run with the labels that were asked for."""


class StudyError(GrokstoreError, ValueError):
    """A study file, or a selection from it, is wrong."""
