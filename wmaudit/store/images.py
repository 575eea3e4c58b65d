"""Images, each stored once as a file that is named by its content. Records hold only the names."""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from wmaudit.errors import UserError
from wmaudit.records import IMAGE_NAME
from wmaudit.store.files import replacing

IMAGES = "images"
MEDIA_TYPES = {"png": "image/png", "jpg": "image/jpeg", "gif": "image/gif", "webp": "image/webp"}
_SIGNATURE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL)


def image_name(data: bytes) -> str:
    if not (kind := _SIGNATURE.match(data)):
        raise UserError("an image is not a PNG, JPEG, GIF or WebP file; convert it to one of them")
    return f"{hashlib.sha256(data).hexdigest()[:32]}.{kind.lastgroup}"


class ImageStore:
    """Any number of threads and processes may add to one store."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        if not re.fullmatch(IMAGE_NAME, name):
            raise UserError(f"{name[:60]!r} is not the name of a stored image")
        # An evaluation at the paper's scale makes more files than one folder should hold.
        return self.folder / name[:2] / name

    def existing(self, name: str) -> Path:
        if not (path := self.path(name)).is_file():
            raise UserError(f"the image {path} is missing; restore it, or move its episodes away to play them again")
        return path

    def put(self, data: bytes) -> str:
        name = image_name(data)
        if not _has_size(path := self.path(name), len(data)):
            with replacing(path) as scratch:
                scratch.write_bytes(data)
        return name

    def take(self, other: "ImageStore", name: str) -> None:
        """Share another store's file, by a hard link where the file system has them."""
        source, path = other.existing(name), self.path(name)
        if not _has_size(path, source.stat().st_size):
            with replacing(path) as scratch:
                try:
                    os.link(source, scratch)
                except OSError:
                    shutil.copyfile(source, scratch)


def _has_size(path: Path, size: int) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_size == size
    return False
