"""Finding and reading the files that hold models."""

import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path

from lakehouse_assets.errors import BadFileError, DeclarationError
from lakehouse_assets.ingest.formats.decoding import utf8_blocks

_HIDDEN = (".", "_", "~", "#")


def located(given: str | os.PathLike[str], caller: str, what: str) -> Path:
    """A relative path starts at the current folder, or at the file that called `caller`."""
    if not isinstance(given, str | os.PathLike):
        raise DeclarationError(f"{caller} takes {what} first, not {given!r}.")
    frame = inspect.currentframe()
    for _ in range(2):
        frame = frame and frame.f_back
    path = Path(given).expanduser()
    paths = [path, Path(frame.f_code.co_filename).parent / path] if frame else [path]
    found = [it for it in paths if it.is_file() or any(sql_files(it))]
    if len({it.resolve() for it in found}) > 1:
        raise DeclarationError(
            f"{caller}: {given} could be {found[0].absolute()} or {found[1].absolute()}. Give its "
            f'whole path, as in Path(__file__).parent / "{given}".'
        )
    if not (found := found or [it for it in paths if it.exists()]):
        raise DeclarationError(f"{caller}: there is no {path.absolute()}. Give {what}.")
    return found[0]


def read_text(path: Path) -> str:
    """A file's text, with no byte-order mark, and with line feeds for its line ends."""
    try:
        text = b"".join(utf8_blocks(iter([path.read_bytes()]), None)).decode()
    except OSError as error:
        raise DeclarationError(f"{path} cannot be read: {error.strerror}.") from None
    except BadFileError as error:
        line = str(error).partition(":")[0]
        raise DeclarationError(f"{path}, {line}: it is not UTF-8 text. Save it as UTF-8.") from None
    return re.sub("\r\n?", "\n", text)


def sql_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name.startswith(_HIDDEN):
            continue
        if path.is_dir():
            yield from sql_files(path)
        elif path.suffix.lower() == ".sql":
            yield path
