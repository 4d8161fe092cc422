"""The engine's error kinds, grouped by what the caller does next."""


class TarsiaError(Exception):
    """The base of every error that Tarsia reports."""


class InvalidInput(TarsiaError):
    """The request or its data is wrong. Fix it and try again."""


class NotFound(TarsiaError):
    """The table, version or tag does not exist."""


class Conflict(TarsiaError):
    """Another writer changed what this write depends on. Nothing was committed."""


class Corrupt(TarsiaError):
    """A file of the table is missing or damaged."""


class Unsupported(TarsiaError):
    """This release cannot do what was asked."""


class StorageError(TarsiaError):
    """The disk or object store failed."""
