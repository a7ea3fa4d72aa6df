"""Saves results, so that an interruption at any moment leaves readable files."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from autograd_bench.errors import InputError, trying_to
from autograd_bench.results import classic, earlier, pasted, samples_file
from autograd_bench.results.records import Run
from autograd_bench.results.text import read_text

_SHARE_FOR_SAVING, _QUICK_SECONDS = 0.01, 0.1


class Output:
    """The files behind `--output`. Making one checks that they can be written, and changes none."""

    def __init__(self, path: Path, tell: Callable[[str], None] | None = None) -> None:
        """Prepare to save results.

        With `tell`, the first save keeps what the files held, and says where.
        """
        require_writable(path)
        self._tell = tell
        self._saved_at = self._seconds_to_save = 0.0
        self._table = None if path.suffix.lower() == ".json" else path
        self.samples = None if _is_stream(path) else samples_file.path_beside(path)
        if self.samples is None:
            return
        require_writable(self.samples)
        _require_writable_folder(self.samples)
        in_the_way = self.samples.exists() and self.samples.stat().st_size
        if in_the_way and not samples_file.is_ours(self.samples):
            raise InputError(
                f"the samples would overwrite {self.samples}, which is not a result file; "
                "choose another --output"
            )

    def is_due(self, is_urgent: bool) -> bool:
        """Tell whether saving now keeps its share of the time small."""
        if is_urgent and self._seconds_to_save < _QUICK_SECONDS:
            return True
        return time.monotonic() - self._saved_at > self._seconds_to_save / _SHARE_FOR_SAVING

    def save(self, run: Run) -> None:
        """Write the samples and the table. The first save keeps a copy of what it replaces."""
        started = time.monotonic()
        if self._tell and self.samples:
            files = [file for file in (self._table, self.samples) if file]
            if copy := earlier.keep(files):
                self._tell(f"the earlier {copy.name} is kept as {copy}")
            self._tell = None
        if self.samples:
            replace_atomically(self.samples, samples_file.dumps(run))
        # A stream cannot be rewritten, so it gets the table once.
        if self._table and (self.samples or run.finished):
            write_in_place(self._table, classic.result_text(run))
        self._saved_at, self._seconds_to_save = started, time.monotonic() - started


@contextlib.contextmanager
def claimed(
    path: Path | None, tell: Callable[[str], None] | None = None, if_taken: str | None = None
) -> Iterator[Output | None]:
    """Lock the output, so that no other command writes it meanwhile.

    The system ends the lock with us.
    """
    output = Output(path, tell) if path else None
    if not (output and output.samples):
        yield output
        return
    import filelock  # it takes a quarter of the start-up

    samples = output.samples.resolve()
    lock = filelock.FileLock(samples.with_name(f".{samples.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        usual = f"another command is writing {path}; choose another --output"
        raise InputError(if_taken or usual) from None
    except (OSError, NotImplementedError):
        pass  # some network file systems have no locks, which must not stop a lone run
    try:
        yield output
    finally:
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def _is_stream(path: Path) -> bool:
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


def require_writable(path: Path) -> None:
    with trying_to(f"write {path}"):
        try:
            mode = path.stat().st_mode
            if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
                os.close(os.open(path, os.O_WRONLY))
        except FileNotFoundError:
            _require_writable_folder(path)


def require_spare(outputs: Mapping[str, Path | None], inputs: Sequence[Path] = ()) -> None:
    """Check that each flag's file can be written, is no other flag's, and holds no results."""
    flags: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path:
            require_writable(path)
            if (other := flags.setdefault(path.resolve(), flag)) != flag:
                raise InputError(f"{other} and {flag} name the same file")
            if is_among(path, inputs) or _holds_results(path, inputs):
                raise InputError(f"{flag} would overwrite the results in {path}")


def _holds_results(path: Path, inputs: Sequence[Path]) -> bool:
    """Tell whether the output holds results, as samples or as a classic table.

    An input's comparison can be made again.
    """
    beside = samples_file.path_beside(path)
    if not (path.is_file() and samples_file.is_ours(beside)):
        return False
    try:
        sides = pasted.parse(read_text(path), str(path))
    except InputError:
        return beside == path
    return len(sides) == 1 or not is_among(beside, inputs)


def is_among(path: Path, results: Sequence[Path]) -> bool:
    """Tell whether a path is one of the given files, or of their samples."""
    files = (*results, *map(samples_file.path_beside, results))
    return path.exists() and any(file.exists() and path.samefile(file) for file in files)


def _require_writable_folder(path: Path) -> None:
    with trying_to(f"write {path}"):
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


def write_in_place(path: Path, content: str | bytes) -> None:
    """Write into the file itself: PyTorch's smoke test reads through a handle that it holds open.

    The old text is cut after the new one is written, so that the file is never empty.
    """
    flags = os.O_WRONLY | os.O_CREAT
    with trying_to(f"write {path}"), open(os.open(path, flags, 0o666), "wb") as file:
        is_stream = _is_stream(path)
        if is_stream and file.seekable():
            file.seek(0, os.SEEK_END)
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
        if not is_stream:
            file.truncate()


def replace_atomically(path: Path, content: str | bytes) -> None:
    target = path.resolve()
    draft = target.with_name(f".{target.name}.draft")
    try:
        with trying_to(f"write {path}"):
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
