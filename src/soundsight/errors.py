"""Errors that a user can cause."""


class SoundsightError(Exception):
    """Base of every error that a user can cause. The message names the file, the cause and the remedy."""
