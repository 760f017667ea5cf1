"""Finding landed files, and telling whether they changed."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

import xxhash

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.bucket import Bucket
from lakehouse_assets.ingest.patterns import name_test, split_pattern, takes_path
from lakehouse_assets.model.sources import Files

_NUMBER = re.compile("[0-9]+")


class LandedFile(NamedTuple):
    """A file as it was when it was found."""

    name: str
    """Its path under the landing folder; for an absolute pattern or a URL, its full path."""
    size: int
    stamp: str
    """Changes whenever the content may have."""
    path: str
    bucket: Bucket | None = None


def find_files(
    source: Files, landing: str, storage_options: Mapping[str, str] | None
) -> list[LandedFile]:
    """Give the files that match, by name. Hidden, temporary and lock files are left out."""
    pattern = _without_file_scheme(source.pattern).replace(os.sep, "/")
    folder, shown = _without_file_scheme(landing), ""
    if "://" in pattern:
        folder, pattern = _split_url(pattern)
        shown = folder + "/"
    elif Path(pattern).is_absolute():
        drive, pattern = os.path.splitdrive(pattern)
        folder = shown = drive + "/"
    fixed, wild = split_pattern(pattern)
    folder = "/".join([(folder or ".").rstrip("/"), *fixed]) or "/"
    shown += "".join(part + "/" for part in fixed)
    if "://" in folder:
        found = list(_in_bucket(folder, shown, wild, storage_options or {}))
    else:
        with _reaching(folder):
            found = _on_disk(folder, shown, wild)
    if wild.count("**") > 1:
        found = list(set(found))
    return _in_order(found)


def _in_order(files: Sequence[LandedFile]) -> list[LandedFile]:
    """By name, but `export_9` before `export_10`.

    Only names that differ in nothing but their numbers change places, and only if their lengths
    differ: ids of one width, which may be hexadecimal, sort as they are.
    """
    ordered = sorted(files, key=attrgetter("name"))
    series: dict[str, list[int]] = defaultdict(list)
    for place, file in enumerate(ordered):
        series[_NUMBER.sub("0", file.name)].append(place)
    for places in series.values():
        members = [ordered[place] for place in places]
        if len({len(file.name) for file in members}) > 1:
            members.sort(key=lambda file: [*map(int, _NUMBER.findall(file.name))])
            for place, file in zip(places, members, strict=True):
                ordered[place] = file
    return ordered


def near_miss(source: Files, landing: str) -> str:
    """For a local pattern that takes no file, a sentence on what lies where it looks."""
    if "://" in source.pattern or "://" in landing:
        return ""
    folder = Path(Path(source.pattern).anchor or landing, *split_pattern(source.pattern)[0])
    try:
        while not folder.is_dir() and folder != Path(landing):
            folder = folder.parent
        with os.scandir(folder) as listing:
            visible = (it for it in listing if name_test("*")(it.name))
            names = sorted(repr(it.name + "/" * it.is_dir()) for it in islice(visible, 6))
    except OSError:
        return ""
    more = " and more" if names[5:] else ""
    return f" {folder.name}/ has {', '.join(names[:5])}{more}." if names else ""


def digest(file: LandedFile) -> str:
    """Hash the file's bytes."""
    hashed = xxhash.xxh3_128()
    with open_file(file) as stream:
        while block := stream.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def is_unchanged(file: LandedFile) -> bool:
    """Whether the file still has the stamp that it was found with."""
    if file.bucket:
        return file.bucket.head(file.path) == (file.size, file.stamp)
    with _reaching(file.name):
        try:
            return _stamp(Path(file.path).stat()) == file.stamp
        except (FileNotFoundError, NotADirectoryError):
            return False


@contextmanager
def open_file(file: LandedFile) -> Iterator[IO[bytes]]:
    """Open the file, or a local copy of an object, so that readers can seek."""
    with _reaching(file.name):
        if file.bucket is None:
            with Path(file.path).open("rb") as stream:
                yield stream
        else:
            with tempfile.TemporaryFile() as copy:
                file.bucket.download(file.path, copy)
                copy.seek(0)
                yield copy


def _on_disk(path: str, shown: str, wild: Sequence[str]) -> list[LandedFile]:
    if not wild and Path(path).is_file():
        status = Path(path).stat()
        return [LandedFile(shown.rstrip("/"), status.st_size, _stamp(status), path)]
    return list(_walk(path, shown, wild or ("**", "*")))


def _walk(folder: str, shown: str, parts: Sequence[str]) -> Iterator[LandedFile]:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return
    if parts[0] == "**":
        for entry in entries:
            # Links are not followed here: one that points upwards would load files twice.
            if entry.is_dir(follow_symlinks=False) and name_test("*")(entry.name):
                yield from _walk(entry.path, f"{shown}{entry.name}/", parts)
        while parts[0] == "**":
            parts = parts[1:]
    takes, rest = name_test(parts[0]), parts[1:]
    for entry in entries:
        if not takes(entry.name):
            continue
        name = shown + entry.name
        if rest:
            if entry.is_dir():
                yield from _walk(entry.path, name + "/", rest)
        elif entry.is_file():
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            if not name.isascii():
                # A name may hold bytes that are not UTF-8, and a table cannot.
                name = os.fsencode(name).decode(errors="backslashreplace")
            yield LandedFile(name, status.st_size, _stamp(status), entry.path)


def _in_bucket(
    url: str, shown: str, wild: Sequence[str], options: Mapping[str, str]
) -> Iterator[LandedFile]:
    root, prefix = _split_url(url)
    bucket = Bucket(root, options)
    if not wild and (head := bucket.head(prefix)):
        yield LandedFile(shown.rstrip("/"), *head, prefix, bucket)
        return
    for key, size, stamp in bucket.listing(prefix):
        below = key.removeprefix(prefix).lstrip("/")
        if below and takes_path(wild or ("**", "*"), below.split("/")):
            yield LandedFile(shown + below, size, stamp, key, bucket)


def _stamp(status: os.stat_result) -> str:
    # The change time catches a rewrite that puts the old modification time back.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _split_url(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme}://{host}", path


def _without_file_scheme(location: str) -> str:
    return unquote(location[len("file://") :]) if location.startswith("file://") else location


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{name} cannot be read: {error}.") from error
