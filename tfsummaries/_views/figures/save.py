"""Pages to PNG, SVG and PDF."""

import base64
import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from tfsummaries._core.output import replacing
from tfsummaries._read import InputError
from tfsummaries._views.display import escape
from tfsummaries._views.feedback import progress
from tfsummaries._views.figures.page import SCREEN_DPI, Page, style

_FORMATS = ("png", "svg", "pdf")
_PRINT_DPI = 300


def file_format(target: Path) -> str:
    ending = target.suffix.lower().removeprefix(".")
    if ending not in _FORMATS:
        raise InputError(f"cannot tell the format of {target}: end it in .png, .svg or .pdf")
    return ending


def save_pages(pages: Sequence[Page], target: Path) -> list[Path]:
    """One PDF of all pages, or else `name.png`, `name-2.png`, ... All appear, or none does."""
    ending = file_format(target)
    with style(), progress("Drawing", len(pages)) as advance, contextlib.ExitStack() as stack:
        if ending == "pdf":
            with replacing(target) as draft, PdfPages(draft) as document:
                for page in pages:
                    document.savefig(page.figure(), dpi=_PRINT_DPI)
                    advance(1)
            return [target]
        further = (target.with_stem(f"{target.stem}-{n + 1}") for n in range(1, len(pages)))
        targets = [target, *further]
        drafts = [stack.enter_context(replacing(path)) for path in targets]
        for page, draft in zip(pages, drafts, strict=True):
            draft.write_bytes(_encoded(page.figure(), ending, _PRINT_DPI))
            advance(1)
    return targets


def image_tag(figure: Figure, dpi: int = 2 * SCREEN_DPI) -> str:
    """HTML that holds the picture itself."""
    data = base64.b64encode(_encoded(figure, "png", dpi)).decode()
    width = round(figure.get_figwidth() * SCREEN_DPI)
    return (
        f'<img alt="{escape(figure.get_label())}" width="{width}" style="max-width: 100%" '
        f'src="data:image/png;base64,{data}">'
    )


def _encoded(figure: Figure, ending: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    metadata = {"Date": None} if ending == "svg" else None  # the same data, the same file
    figure.savefig(buffer, format=ending, dpi=dpi, metadata=metadata)
    return buffer.getvalue()
