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

import polars as pl
import xxhash

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.files.bucket import Bucket, StoredObject, without_folders
from lakehouse_assets.ingest.files.disk import files_on_disk, signature_on_disk, stamp_of
from lakehouse_assets.ingest.files.found import COLUMNS, FoundFiles, LandedFile
from lakehouse_assets.ingest.files.windows import Window, choose_windows, look_through
from lakehouse_assets.ingest.formats.compression import blocks
from lakehouse_assets.ingest.names.file_order import name_key
from lakehouse_assets.ingest.names.patterns import MARKER, name_test, split_pattern, takes_path
from lakehouse_assets.model.sources.files import FileOptions


class Listing(NamedTuple):
    files: FoundFiles
    marked: set[str]
    """The folders that have a `_SUCCESS` file, spelt as in the files' names."""
    odd: Sequence[str] = ()
    """The URLs of objects that match, but whose keys no client can ask for."""
    windows: Sequence[Window] = ()
    """In a large bucket, where new objects are likely to show."""
    objects: int = 0
    """How many objects a bucket listed, whether or not they match."""


def find_files(
    source: FileOptions, landing: str, storage_options: Mapping[str, str] | None
) -> list[LandedFile]:
    """The matching files in load order, without hidden, temporary and lock files."""
    files = list_files(source, landing, storage_options).files
    return in_declared_order(source, files.among(files.frame))


def in_declared_order(source: FileOptions, files: Iterable[LandedFile]) -> list[LandedFile]:
    by_name = sorted(files, key=lambda it: (name_key(it.name, source.format), it.name))
    return sorted(by_name, key=attrgetter("modified")) if source.order == "modified" else by_name


def list_files(
    source: FileOptions, landing: str, storage_options: Mapping[str, str] | None
) -> Listing:
    folder, shown, wild = _place(source, landing)
    if "://" in folder:
        return _in_bucket(_Prefix(folder, wild, storage_options or {}), shown)
    with _reaching(folder):
        return Listing(*files_on_disk(folder, shown, wild))


def signature(source: FileOptions, landing: str) -> int | None:
    """See `Source.signature`."""
    folder, _, wild = _place(source, landing)
    return None if "://" in folder else signature_on_disk(folder, wild)


def is_in_bucket(source: FileOptions, landing: str) -> bool:
    return "://" in _place(source, landing)[0]


def list_windows(
    source: FileOptions,
    landing: str,
    storage_options: Mapping[str, str] | None,
    windows: Sequence[Window],
) -> list[Window]:
    """The windows of an earlier listing of a bucket, as they are now."""
    folder, _, wild = _place(source, landing)
    place = _Prefix(folder, wild, storage_options or {})
    return look_through(place.bucket, place.prefix, windows, place.matters)


def _place(source: FileOptions, landing: str) -> tuple[str, str, list[str]]:
    """The folder to list, how the files' names spell it, and the rest of the pattern."""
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
    return folder, shown + "".join(part + "/" for part in fixed), wild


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
            return stamp_of(Path(file.path).stat()) == file.stamp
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


class _Prefix:
    """A pattern in a bucket."""

    def __init__(self, url: str, wild: Sequence[str], options: Mapping[str, str]) -> None:
        root, self.prefix = _split_url(url)
        self.bucket, self.wild = Bucket(root, options), wild

    def below(self, key: str) -> str:
        return key.removeprefix(self.prefix).lstrip("/")

    def takes(self, key: str) -> bool:
        parts = [part for part in self.below(key).split("/") if part not in ("", ".", "..")]
        return bool(parts) and takes_path(self.wild or ("**", "*"), parts)

    def matters(self, key: str) -> bool:
        return key.endswith(MARKER) or self.takes(key)


def _in_bucket(place: _Prefix, shown: str) -> Listing:
    bucket, prefix = place.bucket, place.prefix

    def found(objects: Mapping[str, StoredObject]) -> FoundFiles:
        rows = [(name, it.size, it.stamp, it.modified, None) for name, it in objects.items()]
        frame = pl.DataFrame(rows, COLUMNS, orient="row")
        return FoundFiles(frame, shown, "", {name: it.key for name, it in objects.items()}, bucket)

    # On Azure, a folder is an empty blob.
    if not place.wild and (head := bucket.head(prefix)) and head.size:
        return Listing(found({shown.rstrip("/"): head}), set())
    objects = bucket.listing(prefix)
    # Empty ones first, so that a folder's marker cannot hide an object of its name.
    listed = sorted(without_folders(objects, prefix), key=lambda it: it.size > 0)
    ends = (it.key for it in listed if it.key.endswith(MARKER))
    paths = ((shown + place.below(key)).rpartition("/") for key in ends)
    return Listing(
        found({shown + place.below(it.key): it for it in listed if place.takes(it.key)}),
        {folder for folder, _, name in paths if name == MARKER},
        [f"{bucket.url}/{key}" for key in bucket.odd_keys if place.takes(key)],
        () if bucket.odd_keys else choose_windows(objects, place.matters),
        len(objects),
    )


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
