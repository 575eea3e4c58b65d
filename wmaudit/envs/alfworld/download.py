"""The one-time download of ALFWorld's game files."""

import re
import shutil
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock

from wmaudit.errors import UserError
from wmaudit.progress import note, progress
from wmaudit.store.home import user_cache

URL = "https://github.com/alfworld/alfworld/releases/download/0.4.0/json_2.1.2_tw-pddl.zip"
MAX_BYTES = 4 << 30
"""The limit on the archive and on what it unpacks to; the official games unpack to about a tenth of it."""

_KIB = 1 << 10
_GAME = re.compile(r"(?:^|/)((?:train|valid_seen|valid_unseen)/\w[\w-]*/\w[\w-]*/game\.tw-pddl)\Z", re.ASCII)


def cache_folder() -> Path:
    return user_cache() / "alfworld"


def download_games(folder: Path) -> None:
    """Make `folder` appear, whole or not at all."""
    scratch = folder.with_name(f"{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if folder.exists():
                return
            note(f"Downloading ALFWorld's games from {URL} to {folder}")
            try:
                # A killed download may have left one.
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                _fetch(scratch / "games.zip")
                _unpack(scratch / "games.zip", scratch / "games")
                (scratch / "games").rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"could not get ALFWorld's games from {URL} ({error}); try again, or unpack that archive yourself "
            "and set ALFWORLD_DATA to its folder"
        ) from error


def _fetch(archive: Path) -> None:
    with urlopen(URL, timeout=60) as response, archive.open("wb") as file:
        size = int(response.headers.get("Content-Length", 0))
        with progress("ALFWorld games, KiB", size // _KIB) as advance:
            while chunk := response.read(256 * _KIB):
                file.write(chunk)
                advance(len(chunk) // _KIB)
                if max(size, file.tell()) > MAX_BYTES:
                    raise OSError(f"it is over {MAX_BYTES} bytes")


def _unpack(archive: Path, folder: Path) -> None:
    """Only game files are written, as plain files, at paths made of the checked ends of their names."""
    with zipfile.ZipFile(archive) as zipped:
        games = [(match[1], member) for member in zipped.infolist() if (match := _GAME.search(member.filename))]
        if not games or len(dict(games)) < len(games):
            raise zipfile.BadZipFile("it does not hold one set of games")
        if sum(member.file_size for _, member in games) > MAX_BYTES:
            raise zipfile.BadZipFile(f"it unpacks to over {MAX_BYTES} bytes")
        for name, member in games:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with zipped.open(member) as source, (folder / name).open("wb") as file:
                shutil.copyfileobj(source, file)
