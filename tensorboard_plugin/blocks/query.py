"""A request's parameters. Each bad one raises an `InputError` that names it."""

from collections.abc import Collection

from werkzeug.datastructures import MultiDict

from tfsummaries._read import InputError

_STEP_LIMIT = 2**63 - 1
MOST_BINS = 4000


class Query:
    def __init__(self, values: MultiDict) -> None:
        self._values = values

    def text(self, name: str, default: str | None = None) -> str:
        value = self._values.get(name) or default
        if value is None:
            raise InputError(f"the parameter {name!r} is missing")
        return value

    def texts(self, name: str) -> list[str]:
        return list(dict.fromkeys(self._values.getlist(name)))

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        return one_of(name, self.text(name, default), choices)

    def integer(self, name: str) -> int | None:
        text = self.text(name, "")
        try:
            return int(text) if text else None
        except ValueError:
            raise InputError(f"{name}={text[:80]!r} is not a whole number") from None

    def step(self, name: str) -> int | None:
        step = self.integer(name)
        return None if step is None else max(-_STEP_LIMIT, min(_STEP_LIMIT, step))

    def step_range(self) -> tuple[int | None, int | None]:
        start, stop = self.step("start"), self.step("stop")
        if start is not None and stop is not None and start > stop:
            raise InputError(f"start={start} lies after stop={stop}")
        return start, stop

    def bins(self) -> int:
        bins = self.integer("bins")
        if bins is not None and not 1 <= bins <= MOST_BINS:
            raise InputError(f"bins={bins} is not between 1 and {MOST_BINS}")
        return bins or 300


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        known = ", ".join(dict.fromkeys(choices))
        raise InputError(f"{name}={value[:80]!r} is not one of: {known}")
    return value
