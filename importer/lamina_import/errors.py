"""Defines the errors of the importer."""


class ImportFailure(Exception):
    """The model was not imported. The message says why, and is meant for the user."""


class Unsupported(Exception):
    """One node cannot be translated. The message is a clause, such as "its axes are not known"."""
