"""Writing a run folder. Work lives in artefacts, each named by everything that its contents depend on.

A changed setting therefore computes new artefacts beside the old ones, and overwrites nothing.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wmaudit.errors import UserError
from wmaudit.progress import note
from wmaudit.records import Record
from wmaudit.seeding import fingerprint
from wmaudit.store.files import read_record, write_record, write_text
from wmaudit.store.images import IMAGES, ImageStore
from wmaudit.store.run import MANIFEST

ARTEFACTS = "artefacts"
RUN_IMAGES = f"{ARTEFACTS}/{IMAGES}"
_RECEIPT, _INPUTS, _LOCK = "done.json", "inputs.json", ".lock"


class Receipt(Record):
    sizes: dict[str, int]


@contextmanager
def _in_turn(folder: Path, doing: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        note(f"waiting for another process that is {doing}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Artefact:
    def __init__(self, root: Path, stage: str, label: str, inputs: dict[str, object]) -> None:
        self._inputs = inputs
        self.key = fingerprint(stage, inputs)
        self.relative = f"{ARTEFACTS}/{stage}/{label}-{self.key}"
        self.path = root / self.relative

    @property
    def done(self) -> bool:
        """Finished, and still whole: a file that was cut or deleted since makes it unfinished again."""
        try:
            sizes = read_record(self.path / _RECEIPT, Receipt).sizes
            return all((self.path / name).stat().st_size == size for name, size in sizes.items())
        except (FileNotFoundError, UserError):
            return False

    def holds(self, name: str) -> bool:
        """For results that are worth showing before they are complete."""
        return (self.path / name).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. Jobs that share a run folder wait for each other here."""
        with _in_turn(self.path, f"working on {self.relative}"):
            if not (self.path / _INPUTS).exists():
                write_text(self.path / _INPUTS, json.dumps(self._inputs, indent=1) + "\n")
            yield

    @contextmanager
    def making(self) -> Iterator[bool]:
        """Yield whether the work is still to do, and mark it done if the block succeeds."""
        with self.locked():
            if self.done:
                yield False
                return
            (self.path / _RECEIPT).unlink(missing_ok=True)
            yield True
            self.mark_done()

    def mark_done(self) -> None:
        files = [path for path in self.path.rglob("[!.]*") if path.is_file() and path.name not in (_INPUTS, _RECEIPT)]
        sizes = {path.relative_to(self.path).as_posix(): path.stat().st_size for path in files}
        write_record(self.path / _RECEIPT, Receipt(sizes=sizes))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self.images = ImageStore(path / RUN_IMAGES)
        """Shared by all episode logs, since every arm and rollout of a task starts on the same page."""
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file; give --out a folder")
        foreign = [name for name in (MANIFEST, "report") if (path / name).exists()]
        if foreign and not (path / ARTEFACTS).exists():
            raise UserError(
                f"{path} is not a run folder, and its {foreign[0]} would be overwritten; give another --out"
            )

    def artefact(self, stage: str, label: str, **inputs: object) -> Artefact:
        """`inputs` are JSON values. Include a `version`, and raise it whenever the stage's output changes."""
        return Artefact(self.path, stage, label, inputs)

    def playing_alone(self) -> AbstractContextManager[None]:
        """Be the only one of this run's processes that plays, where games change a world that they all share."""
        return _in_turn(self.path / ARTEFACTS, "playing tasks that change the environment")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the one process that drives this run, and writes its manifest and report."""
        (self.path / ARTEFACTS).mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise UserError(f"another wmaudit is running in {self.path}; wait for it, or give another --out") from None
        with held:
            yield
