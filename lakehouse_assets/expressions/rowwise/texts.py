"""Java's ways with numbers in text and with URLs, and edit distance by characters."""

import re
from collections.abc import Callable
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Context, Decimal
from urllib.parse import quote_plus, unquote_plus

from lakehouse_assets.errors import DataError
from lakehouse_assets.model.quoting import quoted

_URL = re.compile(
    r"(?:(?P<PROTOCOL>[A-Za-z][A-Za-z0-9+.-]*):)?"
    r"(?://(?P<AUTHORITY>(?:(?P<USERINFO>[^/?#@]*)@)?(?P<HOST>[^/?#]*?)(?::\d*)?)(?=[/?#]|$))?"
    r"(?P<FILE>(?P<PATH>[^?#]*)(?:\?(?P<QUERY>[^#]*))?)(?:#(?P<REF>[^#]*))?"
)
_NOT_IN_URL = re.compile(r'[\s\x00-\x1f\x7f-\x9f"<>\\^`{|}]|%(?![0-9A-Fa-f]{2})')
_LABEL = r"(?!-)[A-Za-z0-9-]+(?<!-)"
_HOST = re.compile(rf"{_LABEL}\.?|({_LABEL}\.)+(?!\d){_LABEL}\.?|(\d+\.){{3}}\d+|\[.*]")


def format_number(is_float: bool) -> Callable[[str, str], str | None]:
    def formatted(text: str, places: str) -> str | None:
        number = Decimal(float(text)) if is_float else Decimal(text)
        if int(places) < 0:
            return None
        if not number.is_finite():
            return "NaN" if number.is_nan() else "-" * (number < 0) + "∞"
        return f"{_rounded(number, min(int(places), 340), ROUND_HALF_EVEN):,f}"

    return formatted


def format_field(flags: str, width: int, places: int | None, kind: str) -> Callable[..., str]:
    """One field of format_string: %s, %d or %f."""

    def formatted(text: str | None) -> str:
        if text is None or kind == "s":
            text = ("null" if text is None else text)[:places]
        elif not (number := Decimal(text)).is_finite():
            text = "NaN" if number.is_nan() else "+" * ("+" in flags and number > 0) + str(number)
        else:
            scale = 0 if kind == "d" else 6 if places is None else places
            style = "".join(flag for flag in "+," if flag in flags) + "f"
            text = format(_rounded(number, scale, ROUND_HALF_UP), style)
            text = text.zfill(width) if "0" in flags else text
        return text.ljust(width) if "-" in flags else text.rjust(width)

    return formatted


def half_even(places: int) -> Callable[[str], str]:
    def rounded(text: str) -> str:
        number = Decimal(text)
        return f"{_rounded(number, places, ROUND_HALF_EVEN):f}" if number.is_finite() else text

    return rounded


def _rounded(number: Decimal, places: int, rounding: str) -> Decimal:
    return Context(400 + abs(places), rounding).quantize(number, Decimal(f"1e{-places}"))


def parse_url(is_lenient: bool) -> Callable[..., str | None]:
    def part_of(url: str, part: str, key: str | None = None) -> str | None:
        match = None if _NOT_IN_URL.search(url) else _URL.fullmatch(url)
        if match is None or (match["AUTHORITY"] == "" and not match["FILE"]):
            if is_lenient:
                return None
            raise DataError(f"{quoted(url[:200])} is not a URL. Use try_parse_url() to get null")
        parts = match.groupdict()
        if parts["PROTOCOL"] and parts["AUTHORITY"] is None and not parts["PATH"].startswith("/"):
            parts |= dict.fromkeys(("PATH", "QUERY", "FILE"))  # As in mailto:ada@example.com.
        if not _HOST.fullmatch(parts["HOST"] or ""):
            parts |= {"HOST": None, "USERINFO": None, "AUTHORITY": parts["AUTHORITY"] or None}
        if key is None:
            return parts.get(part)
        found = part == "QUERY" and re.search(f"(?:&|^){key}=([^&]*)", parts["QUERY"] or "")
        return found[1] if found else None

    return part_of


def url_encode() -> Callable[[str], str]:
    return lambda text: quote_plus(text, safe="*").replace("~", "%7E")


def url_decode() -> Callable[[str], str]:
    def decoded(text: str) -> str:
        if re.search(r"%(?![0-9A-Fa-f]{2})", text):
            raise DataError(f"{quoted(text[:200])} has a % without two hexadecimal digits after it")
        return unquote_plus(text)

    return decoded


def levenshtein() -> Callable[[str, str], str]:
    def distance(one: str, other: str) -> str:
        costs = list(range(len(other) + 1))
        for row, ours in enumerate(one, 1):
            above, costs = costs, [row]
            for at, theirs in enumerate(other):
                costs.append(min(above[at] + (ours != theirs), above[at + 1] + 1, costs[at] + 1))
        return str(costs[-1])

    return distance
