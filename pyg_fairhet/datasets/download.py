"""Pinned, checksummed and atomic downloads."""

import gzip
import hashlib
import shutil
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import IO

from pyg_fairhet.core.files import atomic_path

# An archive is refused if it unpacks to more than both: this size, and this many times its own.
MAX_BYTES, MAX_RATIO = 2**30, 100


@dataclass(frozen=True)
class Source:
    """A raw file.

    Attributes:
        url: Where it is published, at a fixed commit.
        sha256: Its checksum. Without one, a file is checked by its length, and a zip archive
            also by its own CRCs.
    """

    url: str
    sha256: str | None

    @property
    def name(self) -> str:
        """The file's name."""
        return self.url.rsplit("/", 1)[1]

    def download(self, folder: str | Path) -> None:
        """Fetch the file into ``folder``. Unless all of it arrives intact, nothing is left."""
        with atomic_path(Path(folder, self.name)) as scratch:
            try:
                with urllib.request.urlopen(self.url, timeout=60) as reply, scratch.open("wb") as f:
                    shutil.copyfileobj(reply, f)
                    if reply.length:  # What is left of the announced length.
                        raise OSError(f"it was cut short by {reply.length} bytes")
            except (OSError, HTTPException) as error:
                raise OSError(
                    f"Could not download {self.url}: {error}. Try again, or put the file in "
                    f"{folder} yourself"
                ) from error
            if problem := self._damage(scratch):
                raise OSError(f"{self.url} {problem}, so it was discarded")

    def _damage(self, path: Path) -> str | None:
        if self.sha256 is None:
            if not self.name.endswith((".zip", ".npz")):
                return None
            check_archive(path, self.url)
            try:
                with zipfile.ZipFile(path) as archive:
                    return None if archive.testzip() is None else "fails its CRC checksum"
            except (zipfile.BadZipFile, zlib.error):
                return "is not a whole zip archive"
        found = file_hash(path)
        return None if found == self.sha256 else f"has the checksum {found}, not {self.sha256}"


def check_archive(path: Path, name: str | None = None) -> None:
    """Refuse a zip or gzip file that is far larger unpacked than any graph's archive is."""
    size, limit = 0, max(MAX_BYTES, MAX_RATIO * path.stat().st_size)
    if path.suffix == ".gz":
        # It does not state its size. Damage is left for its reader to report.
        with gzip.open(path) as file, suppress(OSError, EOFError, zlib.error):
            size = file.seek(limit + 1)
    elif zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise ValueError(f"{name or path} unpacks to more than the limit of {limit:,} bytes")


def file_hash(path: str | Path) -> str:
    """The SHA-256 of a file."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def checksums() -> dict[str, str]:
    """The known checksum of each ``<dataset>/<file>``."""
    lines = Path(__file__).with_name("SHA256SUMS").read_text().splitlines()
    return {path: sha256 for sha256, path in map(str.split, lines)}


@contextmanager
def zip_member(path: str, name: str) -> Iterator[IO[bytes]]:
    """Open one file of a downloaded zip archive."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(name) as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to fetch it anew") from error
