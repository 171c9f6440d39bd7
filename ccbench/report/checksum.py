"""The checksum that ties a signed page to its results, in a form that sha256sum can repeat."""

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MOST_FILES = 4  # that each get a checksum of their own


@dataclass(frozen=True)
class Checksum:
    of: str
    sha256: str = ""  # empty where there is no file to read again
    command: str = ""  # which prints it


def checksums(files: Sequence[str]) -> list[Checksum]:
    found = [_of_file(name) for name in dict.fromkeys(files)]
    readable = [checksum for checksum in found if checksum.sha256]
    if len(readable) <= MOST_FILES:
        return found
    listing = "".join(sorted(f"{checksum.sha256}\n" for checksum in readable))
    command = "sha256sum FILE... | cut -c-64 | sort | sha256sum"
    together = Checksum(f"{len(readable)} files", hashlib.sha256(listing.encode()).hexdigest(), command)
    return [together, *(checksum for checksum in found if not checksum.sha256)]


def _of_file(source: str) -> Checksum:
    """The command names the file's present length, so that it still verifies after later runs are appended."""
    path, digest, size_bytes = Path(source), hashlib.sha256(), 0
    try:
        if not path.is_file():  # a pipe has been read to its end
            return Checksum(source or "this run")
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
                size_bytes += len(block)
    except OSError:
        return Checksum(source)
    return Checksum(path.name, digest.hexdigest(), f"head -c {size_bytes} {shlex.quote(path.name)} | sha256sum")
