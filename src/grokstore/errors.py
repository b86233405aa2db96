"""The errors that a user can act on. The command line prints them without a traceback."""


class GrokstoreError(Exception):
    """Something was refused or failed; the message names the cause and the next step."""


class StoreError(GrokstoreError):
    """A store cannot be read or changed as asked."""
