"""The library functions that are known to be pure.

A name that is not listed may read the clock, a file, the network or anything else.
"""

import re
import sys

CLOCK = frozenset({"now", "today", "utcnow"})
"""Methods that read the clock, of values that are otherwise pure."""
LOCAL_ZONE = frozenset({"astimezone", "fromtimestamp", "timestamp"})
"""Methods that may read the machine's time zone."""
SQL_READS = re.compile(
    r"\b(read_\w+|now|random)\s*\(|\bcurrent_(date|time|timestamp)\b", re.IGNORECASE
)

_WHOLLY = """
    abc array base64 binascii bisect blake2 calendar cmath collections colorsys contextlib copy
    copyreg csv dataclasses decimal difflib encodings enum fnmatch fractions functools hashlib heapq
    hmac html ipaddress itertools json keyword lakehouse_assets.errors lakehouse_assets.model
    math md5 numbers operator pprint quopri re reprlib sha1 sha2 sha256 sha3 sha512 shlex sre
    statistics string struct textwrap types typing unicodedata urllib.parse warnings xxhash zlib
    zoneinfo
    ast.literal_eval dateutil.relativedelta email.utils.getaddresses email.utils.parseaddr
    email.utils.parsedate_to_datetime gzip.decompress http.HTTPStatus io.BytesIO
    io.StringIO logging.debug logging.error logging.exception logging.getLogger logging.info
    logging.warning pathlib.PurePath pathlib.PurePosixPath pathlib.PureWindowsPath
    posixpath.basename posixpath.dirname posixpath.join posixpath.normpath posixpath.split
    posixpath.splitext scipy.special sys.float_info sys.stderr sys.stdout
    thread.RLock thread.lock time.sleep time.strptime xml.etree.ElementTree.fromstring
"""
_PURE = frozenset(_WHOLLY.split())
_PURE_EXCEPT = {
    "builtins": "__import__|breakpoint|eval|exec|globals|hash|help|id|input|open",
    "codecs": "open",
    "datetime": "now|today|utcnow",
    "numpy": r"random|load\w*|\w*fromtxt|fromfile|fromregex|\w*memmap|DataSource|ctypeslib|f2py",
    "pandas": r"read_\w+|io|now|today|utcnow|Excel\w+|HDFStore|eval|\w*options?",
    "polars": r"(read|scan)_\w+|io|sql|SQLContext|deserialize|defer|catalog|Catalog|Config"
    r"|Credential\w+|plugins|register_\w+",
    "pyarrow": r"csv|dataset|feather|flight|fs|ipc|json|orc|parquet|random|memory_map|\w+File"
    r"|input_stream",
    "uuid": r"uuid[14678]|getnode",
}


def is_pure(name: str) -> bool:
    """Whether a qualified name, such as `datetime.date.fromisoformat`, is known to be pure."""
    parts = name.lstrip("_").split(".")
    if exceptions := _PURE_EXCEPT.get(parts[0]):
        # Through the bare module, code can reach any of its names.
        inner = (each for part in parts[1:] for each in (part, part.lstrip("_")))
        return len(parts) > 1 and not any(re.fullmatch(exceptions, part) for part in inner)
    return any(".".join(parts[:length]) in _PURE for length in range(1, len(parts) + 1))


def release_of(name: str) -> tuple[str, object]:
    """The library that a name is from, and its version."""
    library = name.split(".")[0]
    if library in sys.stdlib_module_names:
        return "Python", sys.version_info[:2]
    return library, getattr(sys.modules.get(library), "__version__", None)
