"""Mistakes that have an HTTP status of their own. Any other `SoundsightError` is a 400."""

from soundsight.errors import SoundsightError


class MissingError(SoundsightError):
    status = 404


class TooLargeError(SoundsightError):
    status = 413
