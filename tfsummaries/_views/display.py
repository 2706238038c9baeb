"""What findings and differences share on their way to a terminal, a notebook or a report."""

import html
import textwrap

from tfsummaries._core.blocks import Outline
from tfsummaries._core.text import printable

_WIDTH = 100
_COLOURS = {"error": "#e4002b", "warning": "#e69f00"}


def block_name(outline: Outline, block: str) -> str:
    """What the user would call a block, and then its recorded name where that is another."""
    friendly = outline.block(block)
    return block if friendly == block else f"{friendly} [{block}]"


def wrap(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def escape(text: object) -> str:
    return html.escape(printable(text))


def card(severity: str, heading: str, message: str, more: str = "", entry: str = "") -> str:
    """A box of HTML that needs no style sheet and suits light and dark themes.

    `more` is HTML, and `entry` the anchor on the same page that explains it.
    """
    link = entry and f'<a href="#{entry}" style="float: right">Explain</a>'
    style = (
        f"border-left: 4px solid {_COLOURS.get(severity, '#888')}; background: #88888812; "
        "padding: .4em .8em; margin: .6em 0; max-width: 56rem"
    )
    return (
        f'<div class="finding {severity}" style="{style}">'
        f"<div>{link}<b>{escape(heading)}</b></div><div>{escape(message)}</div>{more}</div>\n"
    )


def folded_list(summary: str, items: list[str]) -> str:
    """HTML for a list behind a click; nothing for an empty one."""
    lines = "".join(f"<li>{escape(item)}</li>" for item in items)
    return lines and f"<details><summary>{escape(summary)}</summary><ul>{lines}</ul></details>"


def cell_output(body: str) -> str:
    """HTML for a notebook, where MathJax would otherwise set a name with `$` as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}</div>'
