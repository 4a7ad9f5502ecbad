"""Output folders: recognising them, locking them, reading their headers, and writing files atomically.

Each output folder is a store, a model, an index, or a run that holds all three. A hidden marker file records which, so
that soundsight never overwrites a folder that it did not make.
"""

import errno
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from soundsight.errors import SoundsightError

Kind = Literal["store", "model", "index", "run"]
PathLike = str | os.PathLike[str]

MARKER = ".soundsight"
MARKS = "marks.csv"  # what the user has taught an index, which nothing else can make again
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCK = ".soundsight.lock"
# What a file manager leaves in a folder that its owner thinks is empty.
_IGNORED_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", _LOCK, MARKER}
_PARTS_OF_RUN = ("store", "model", "index")
_COMMAND_THAT_MAKES = {"store": "prepare", "model": "train", "index": "index", "run": "run"}
_IN_USE = (5, 32, 33, 1224)  # Windows's errors for a file that is open or mapped; the first is also "access denied"
_RETRY_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)  # seconds
_held: ContextVar[tuple[Path, ...]] = ContextVar("held", default=())  # the folders that this thread has claimed


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds. It has the same suffix."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name[-100:]}")
    try:
        yield partial
        flush(partial)
        replace(partial, path)
    finally:
        discard(partial)


def replace(source: Path, target: Path) -> None:
    """Rename a file or a folder to `target`. If another program keeps either in use, raise `OSError` with EBUSY."""
    _when_free(target, lambda: source.replace(target))


def delete(path: Path) -> None:
    """Delete a file that must not stay, if it exists. If another program keeps it in use, raise as `replace` does."""
    _when_free(path, lambda: path.unlink(missing_ok=True))


def discard(path: Path) -> None:
    """Delete a file that only takes up room. Windows refuses while a reader has it, so it may stay until next time."""
    with suppress(OSError):
        path.unlink()


def _when_free(path: Path, change: Callable[[], object]) -> None:
    """Call `change`, and try again for a few seconds while Windows says that a reader or a virus scanner has `path`."""
    for pause in (*_RETRY_PAUSES, 0):
        try:
            change()
            return
        except OSError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        time.sleep(pause)
    raise OSError(errno.EBUSY, f"{path.name} is open in another program, or is read-only", str(path))


def flush(path: Path) -> None:
    """Force the contents of `path` onto the disk, so that they survive a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def kind_of(folder: Path) -> str | None:
    """Return "store", "model", "index" or "run" for a folder that soundsight made, and None for any other."""
    if kind := _marked_kind(folder):
        return kind
    # A copy made without hidden files has lost its marker, so look for its header.
    if all(_is_header(folder / part / f"{part}.json") for part in _PARTS_OF_RUN):
        return "run"
    return next((part for part in _PARTS_OF_RUN if _is_header(folder / f"{part}.json")), None)


def _marked_kind(folder: Path) -> str | None:
    marker = folder / MARKER
    kind = marker.read_text(errors="replace").strip() if marker.is_file() else None
    return kind if kind in _COMMAND_THAT_MAKES else None


def _is_header(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"format": "soundsight-' in file.read(64)


@contextmanager
def claim(folder: Path, kind: Kind) -> Iterator[None]:
    """Create `folder` if necessary, mark it as holding a `kind`, and lock it for writing during the block.

    Raises:
        SoundsightError: The folder holds something else, is locked by another command, or cannot be written.
    """
    if folder.exists() and not folder.is_dir():
        raise SoundsightError(f"{folder} is a file. Give --out a folder.")
    if kind != "store" and any("\ud800" <= letter <= "\udfff" for letter in str(folder.absolute())):
        raise SoundsightError(f"The path {folder.absolute()} is not UTF-8, which safetensors needs. Use another --out.")
    found = kind_of(folder)
    if found not in (None, kind):
        raise SoundsightError(f"{folder} holds a soundsight {found}, so the {kind} cannot go there. Use another --out.")
    if found is None and folder.exists() and any(entry.name not in _IGNORED_NAMES for entry in folder.iterdir()):
        raise SoundsightError(f"{folder} holds files that soundsight did not make. Give --out a new or empty folder.")
    with _locked_run_around(folder), _locked(folder):
        try:
            if not _marked_kind(folder):
                (folder / MARKER).write_text(kind + "\n")
                flush(folder / MARKER)
            sweep(folder)
            yield
        except OSError as error:
            if error.errno not in (*DISK_FULL, errno.EBUSY):
                raise
            raise SoundsightError(cannot_write(folder, error)) from None


def cannot_write(folder: Path, error: OSError) -> str:
    """Return the message that tells the user why `folder` cannot be written and what to do."""
    remedy = "Make room" if error.errno in DISK_FULL else "Check that the disk is writable"
    remedy = "Close that program" if error.errno == errno.EBUSY else remedy
    return (
        f"Cannot write {folder}: {error.strerror or error}. {remedy}, then repeat the command; finished work is kept."
    )


def sweep(folder: Path) -> None:
    """Delete the temporary files that `atomic` left in `folder` when a process was killed."""
    for abandoned in folder.glob(".partial-*"):
        discard(abandoned)


def _locked_run_around(folder: Path) -> AbstractContextManager[None]:
    """Lock the parent too if `folder` is part of a run, because the `run` command locks the whole run."""
    part = folder.resolve()
    is_part = part.name in _PARTS_OF_RUN and _marked_kind(part.parent) == "run"
    return _locked(part.parent) if is_part and part.parent not in _held.get() else nullcontext()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise SoundsightError(f"Another soundsight command is writing {folder}. Wait for it to end.") from None
    except OSError as error:
        raise SoundsightError(f"Cannot write {folder}: {error.strerror}. Use another --out.") from None
    before = _held.set((*_held.get(), folder.resolve()))
    try:
        yield
    finally:
        _held.reset(before)
        lock.release()


def write_header(folder: Path, kind: Kind, version: int, fields: Mapping[str, Any]) -> None:
    """Write the header `<kind>.json`, which holds the folder's format name, its format `version` and `fields`."""
    header = {"format": f"soundsight-{kind}", "format_version": version, **fields}
    with atomic(folder / f"{kind}.json") as partial:
        partial.write_text(json.dumps(header, indent=1) + "\n")


def upgrade_header(folder: Path, kind: Kind, version: int, fields: Mapping[str, Any]) -> None:
    """Call `write_header` if the header is missing or of an older version."""
    if not has_header(folder, kind) or read_header(folder, kind, version)["format_version"] < version:
        write_header(folder, kind, version, fields)


def has_header(folder: Path, kind: Kind) -> bool:
    """Return whether `folder` has the header `<kind>.json`."""
    return (folder / f"{kind}.json").is_file()


def read_header(folder: Path, kind: Kind, newest_version: int) -> dict[str, Any]:
    """Return the fields of the header `<kind>.json`, including `format_version`.

    Raises:
        SoundsightError: The header is missing, is damaged, or has a version above `newest_version`.
    """
    path = folder / f"{kind}.json"
    if not path.is_file():
        problem = f"is not a finished soundsight {kind}" if folder.exists() else "does not exist"
        raise SoundsightError(
            f"{folder} {problem}. `soundsight {_COMMAND_THAT_MAKES[kind]}` makes the {kind}, and so does `run`."
        )
    try:
        header = json.loads(path.read_bytes())
        if header.pop("format") != f"soundsight-{kind}":
            raise ValueError("it is another program's file")
        too_new = header["format_version"] > newest_version
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, kind, error) from None
    if too_new:
        raise SoundsightError(f"{folder} was written by a newer soundsight. Upgrade soundsight to open it.")
    return header


def damaged(path: Path, kind: Kind, cause: object) -> SoundsightError:
    """Return the error to raise when the file `path` of a store, model or index is damaged."""
    first_line = str(cause).partition("\n")[0]
    remedy = f"Restore it from a copy, or delete the {kind} and run `soundsight {_COMMAND_THAT_MAKES[kind]}` again."
    if kind == "index" and any((folder / MARKS).exists() for folder in path.parents[:2]):
        remedy += f" First copy its {MARKS} elsewhere, and teach the new index from that."
    return SoundsightError(f"{path} is damaged ({first_line}). {remedy}")


def part_of_run(folder: PathLike, kind: Kind) -> Path:
    """Return the `kind` subfolder if `folder` is the output of `run`, and otherwise `folder` itself."""
    folder = Path(folder)
    return folder / kind if not has_header(folder, kind) and has_header(folder / kind, kind) else folder
