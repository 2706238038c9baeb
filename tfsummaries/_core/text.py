"""Users' text on its way into a message, to a terminal or into a path."""

import os
import re
from collections.abc import Iterable

_DEVICE = r"(?i:con|prn|aux|nul|(?:com|lpt)[0-9¹²³])(?:\.|\Z)"  # on Windows, with any ending
_UNSAFE = re.compile(rf"^[.-]|^(?={_DEVICE}).|\.\Z|[^\w.-]")


def printable(text: object) -> str:
    """One line without control codes: they, and line breaks, become escapes such as `\\x1b`.

    This is not markup escaping: give the result to rich as a `Text`.
    """
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def file_name(text: str) -> str:
    """One harmless part of a path, and another for every other text: `a/b` gives `a%2Fb`."""
    return _UNSAFE.sub(_percent, text) or "%"


def local_file_name(text: str) -> str:
    """`file_name`, with the letters that the locale has no bytes for escaped too."""
    try:
        os.fsencode(name := file_name(text))
    except UnicodeEncodeError:
        return re.sub(r"[^\x00-\x7f]", _percent, name)
    return name


def _percent(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode("utf-8", "surrogatepass"))


def listing(names: Iterable[str], most: int = 3) -> str:
    """A few names, and the number of the rest."""
    unique = list(dict.fromkeys(names))
    rest = len(unique) - most
    return ", ".join(unique[:most]) + (f" and {rest} more" if rest > 0 else "")
