"""Names to blocks."""

import re
from collections.abc import Callable, Mapping, Sequence

BlocksOption = int | Mapping[str, str | re.Pattern[str]] | Callable[[str], str | None] | None
# (tensor name, its layer's path) -> the block, or None to keep the automatic one.
BlockRule = Callable[[str, str], str | None]


def guess_blocks(layers: Sequence[str]) -> dict[str, str]:
    """The block of each layer path, from the paths alone, which come in forward order."""
    return {layer: layer.split("/")[0] for layer in layers}


def block_rule(blocks: BlocksOption) -> BlockRule:
    """Check a `blocks=` option and turn it into a rule."""
    if blocks is None:
        return lambda name, layer: None
    if isinstance(blocks, int) and not isinstance(blocks, bool):
        if blocks < 1:
            raise ValueError(f"blocks={blocks}: a path depth is 1 or more")
        return lambda name, layer: "/".join(layer.split("/")[:blocks])
    if isinstance(blocks, Mapping):
        patterns = {
            str(block): compile_pattern(pattern, f"blocks[{block!r}]")
            for block, pattern in blocks.items()
        }
        return lambda name, layer: next((b for b, p in patterns.items() if p.search(name)), None)
    if callable(blocks):
        return lambda name, layer: None if (block := blocks(name)) is None else str(block)
    raise TypeError(
        "blocks must be a path depth, a {block: regex} mapping or a function from a name to a "
        f"block, not {blocks!r}"
    )


def compile_pattern(pattern: object, argument: str) -> re.Pattern[str]:
    """A user's regular expression, or an error that names the argument it came in."""
    if not isinstance(pattern, (str, re.Pattern)):
        raise TypeError(f"{argument} must be a regular expression, not {pattern!r}")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{argument}: bad regular expression {pattern!r}: {error}") from None
