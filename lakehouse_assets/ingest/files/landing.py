"""Finding landed files, and telling whether they changed."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

import xxhash

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.files.bucket import Bucket
from lakehouse_assets.ingest.formats.compression import blocks
from lakehouse_assets.ingest.names.file_order import name_key
from lakehouse_assets.ingest.names.patterns import name_test, split_pattern, takes_path
from lakehouse_assets.model.sources.files import FileOptions

_MARKER = "_SUCCESS"


class LandedFile(NamedTuple):
    """A file as it was when it was found."""

    name: str
    """Its path under the landing folder; for an absolute pattern or a URL, its full path."""
    size: int
    stamp: str
    """Changes whenever the content may have."""
    path: str
    bucket: Bucket | None = None
    modified: int = 0
    """Its modification time, in nanoseconds since 1970."""
    inode: int | None = None
    """On a disk, identifies the file across renames."""


class Listing(NamedTuple):
    files: list[LandedFile]
    """Unsorted, since usually only the few new files need sorting."""
    marked: set[str]
    """The folders that have a `_SUCCESS` file, spelt as in the files' names."""
    odd: Sequence[str] = ()
    """The URLs of objects that match, but whose keys no client can ask for."""


def find_files(
    source: FileOptions, landing: str, storage_options: Mapping[str, str] | None
) -> list[LandedFile]:
    """The matching files in load order, without hidden, temporary and lock files."""
    return in_declared_order(source, list_files(source, landing, storage_options).files)


def in_declared_order(source: FileOptions, files: Iterable[LandedFile]) -> list[LandedFile]:
    by_name = sorted(files, key=lambda it: (name_key(it.name, source.format), it.name))
    return sorted(by_name, key=attrgetter("modified")) if source.order == "modified" else by_name


def list_files(
    source: FileOptions, landing: str, storage_options: Mapping[str, str] | None
) -> Listing:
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
        found = _in_bucket(folder, shown, wild, storage_options or {})
    else:
        with _reaching(folder):
            found = _on_disk(folder, shown, wild)
    return found._replace(files=list(set(found.files))) if wild.count("**") > 1 else found


def other_name(name: str, landing: str) -> str:
    """Convert a file's name from relative to absolute, or the reverse."""
    folder = _without_file_scheme(landing).replace(os.sep, "/").rstrip("/") + "/"
    return name.removeprefix(folder) if name.startswith(folder) else folder + name


def near_miss(source: FileOptions, landing: str) -> str:
    """For a local pattern that matches nothing, a sentence that lists what its folder holds."""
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


def digest(file: LandedFile, size: int | None = None, *, unpacked: bool = False) -> str:
    """Hash the file's bytes, or the first `size` of them."""
    hashed = xxhash.xxh3_128()
    for block in content(file, size, unpacked=unpacked):
        hashed.update(block)
    return hashed.hexdigest()


def content(
    file: LandedFile, size: int | None = None, *, unpacked: bool = False
) -> Iterator[bytes]:
    """The file's bytes, or the first `size` of them. `unpacked` undoes its compression first."""
    with open_file(file) as stream:
        for block in blocks(stream) if unpacked else iter(lambda: stream.read(1 << 20), b""):
            yield block[:size]
            if size is not None and (size := size - len(block)) <= 0:
                return


@contextmanager
def stand_in(file: LandedFile, pieces: Iterable[bytes]) -> Iterator[LandedFile]:
    """A temporary file of the same name, with other bytes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "content")
        with path.open("wb") as copy:
            copy.writelines(pieces)
        yield file._replace(size=path.stat().st_size, path=str(path), bucket=None)


def is_unchanged(file: LandedFile) -> bool:
    """Whether the file still has the stamp that it was found with."""
    if file.bucket:
        head = file.bucket.head(file.path)
        # The marker of an empty folder is listed, and has no head.
        return (head.size, head.stamp) == (file.size, file.stamp) if head else not file.size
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
                file.bucket.download(file.path, file.size, copy)
                copy.seek(0)
                yield copy


def _on_disk(path: str, shown: str, wild: Sequence[str]) -> Listing:
    marked: set[str] = set()
    if not wild and Path(path).is_file():
        return Listing([_local(shown.rstrip("/"), path, Path(path).stat())], marked)
    return Listing(list(_walk(path, shown, wild or ("**", "*"), marked)), marked)


def _walk(folder: str, shown: str, parts: Sequence[str], marked: set[str]) -> Iterator[LandedFile]:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return
    if any(entry.name == _MARKER for entry in entries):
        marked.add(shown.rstrip("/"))
    if parts[0] == "**":
        for entry in entries:
            # Links are not followed here: one that points upwards would load files twice.
            if entry.is_dir(follow_symlinks=False) and name_test("*")(entry.name):
                yield from _walk(entry.path, f"{shown}{entry.name}/", parts, marked)
        while parts[0] == "**":
            parts = parts[1:]
    takes, rest = name_test(parts[0]), parts[1:]
    for entry in entries:
        if not takes(entry.name):
            continue
        name = shown + entry.name
        if rest:
            if entry.is_dir():
                yield from _walk(entry.path, name + "/", rest, marked)
        elif entry.is_file():
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            if not name.isascii():
                # A name may hold bytes that are not UTF-8, and a table cannot.
                name = os.fsencode(name).decode(errors="backslashreplace")
            yield _local(name, entry.path, status)


def _local(name: str, path: str, status: os.stat_result) -> LandedFile:
    inode = status.st_ino % (1 << 63) or None
    return LandedFile(name, status.st_size, _stamp(status), path, None, status.st_mtime_ns, inode)


def _in_bucket(url: str, shown: str, wild: Sequence[str], options: Mapping[str, str]) -> Listing:
    root, prefix = _split_url(url)
    bucket = Bucket(root, options)

    def below(key: str) -> str:
        return key.removeprefix(prefix).lstrip("/")

    def is_taken(key: str) -> bool:
        parts = [part for part in below(key).split("/") if part not in ("", ".", "..")]
        return bool(parts) and takes_path(wild or ("**", "*"), parts)

    # On Azure, a folder is an empty blob.
    if not wild and (head := bucket.head(prefix)) and head.size:
        file = LandedFile(shown.rstrip("/"), head.size, head.stamp, prefix, bucket, head.modified)
        return Listing([file], set())
    listed = bucket.listing(prefix)
    paths = ((shown + below(it.key)).rpartition("/") for it in listed if it.key.endswith(_MARKER))
    marked = {folder for folder, _, name in paths if name == _MARKER}
    files = [
        LandedFile(shown + below(key), size, stamp, key, bucket, modified)
        for key, size, stamp, modified in listed
        if is_taken(key)
    ]
    return Listing(files, marked, [f"{root}/{key}" for key in bucket.odd_keys if is_taken(key)])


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
