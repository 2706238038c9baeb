"""Users' text on its way to a terminal."""


def printable(text: object) -> str:
    """One line without control codes: they, and line breaks, become escapes such as `\\x1b`.

    This is not markup escaping: give the result to rich as a `Text`.
    """
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
