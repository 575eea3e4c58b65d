"""What identifies a user's files: their content, wherever they lie."""

import hashlib
from pathlib import Path

from wmaudit.seeding import fingerprint
from wmaudit.store.files import write_text

# Hashing a 7B checkpoint takes a while, so a large file's digest is remembered for as long as the file is untouched.
_REMEMBER_FROM_BYTES = 50_000_000


def content_key(name: str, revision: str | None, cache: Path) -> str:
    """The key of a local file or folder, or else of a Hub id at a revision."""
    path = Path(name)
    if path.is_file():
        return _digest(path, cache)
    if not path.is_dir():
        return fingerprint(name, revision)
    files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
    return fingerprint({inner: _digest(file, cache) for inner, file in files.items() if "/." not in f"/{inner}"})


def _digest(path: Path, cache: Path) -> str:
    stat = path.stat()
    memo = cache / "digests" / fingerprint(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if memo.exists():
        return memo.read_text()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if stat.st_size >= _REMEMBER_FROM_BYTES and cache.parent.exists():
        write_text(memo, digest)
    return digest
