"""`tfsummaries.compare`, and differences as plain text, HTML and JSON."""

import json

from tfsummaries._compare import SETTING, Difference, compare_runs, parting
from tfsummaries._core.text import printable
from tfsummaries._read import Run
from tfsummaries._views.display import block_name, card, cell_output, escape, folded_list, wrap
from tfsummaries._views.opening import Folder, Patterns, check_tag_patterns, open_training_run

_MOST_SHOWN = 4  # as text, of the layers that are not alike and of the differences in training
_OTHER_LENGTH = 1.5  # from this factor on, the runs' lengths may be what differs


class Differences(list[Difference]):
    """A list that shows as the command `compare` prints it."""

    def __init__(self, run: Run, reference: Run) -> None:
        super().__init__(compare_runs(run, reference))
        # Not the outline itself, whose rule could not be pickled.
        self._blocks = {found.block: block_name(run.outline, found.block) for found in self}
        self._note = _extent(run, reference)

    def __repr__(self) -> str:
        lines, parts = wrap(self._verdict(), ""), parting(self)
        for found in self:
            lines += wrap(f"setting: {found.message}", "  ") if found.kind == SETTING else []
        of_layers = [found for found in parts if found.step is None]
        for group in (of_layers, parts[len(of_layers) :]):
            for found in group[:_MOST_SHOWN]:
                lines += [f"  {printable(self._headline(found))}", *wrap(found.message, "    ")]
            if rest := group[_MOST_SHOWN:]:
                lines.append(f"  and {len(rest)} more")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return cell_output(self.as_html())

    def as_html(self) -> str:
        parts = parting(self)
        settings = "".join(f"<li>{escape(d.message)}</li>" for d in self if d.kind == SETTING)
        html = f"<p><b>{escape(self._verdict())}</b></p>\n"
        html += settings and card("note", "settings", "", f"<ul>{settings}</ul>")
        if parts:
            rest = [f"{self._headline(found)}: {found.message}" for found in parts[1:]]
            more = folded_list(f"Where else they differ ({len(rest)})", rest)
            html += card("warning", self._headline(parts[0]), parts[0].message, more)
        return html

    def as_json(self) -> str:
        return json.dumps([found.as_dict() for found in self], indent=2, allow_nan=False)

    def _verdict(self) -> str:
        if not (parts := parting(self)):
            lead = "Settings differ, but the runs" if self else "The runs"
            return f"{lead} do not part.{self._note}"
        steps = [difference.step for difference in parts if difference.step is not None]
        if not steps:
            return "The models differ."
        lead = "The models differ, and the runs" if parts[0].step is None else "The runs"
        return f"{lead} part by step {min(steps)}."

    def _headline(self, difference: Difference) -> str:
        block = self._blocks.get(difference.block, difference.block)
        what = difference.name if difference.kind == "scalar" else difference.kind
        when = "" if difference.step is None else f", step {difference.step}"
        return what + (f" in {block}" if difference.block else "") + when


def compare(run: Folder, reference: Folder, *, tag_patterns: Patterns = None) -> Differences:
    """Say where a run parts from a reference, such as the last run that worked.

    Args:
        run: A folder with one training run, and perhaps its evaluations.
        reference: Likewise. Its layers may have other automatic names.
        tag_patterns: How to read another writer's tags, as for `read`.

    Returns:
        A list of differences that prints as text and shows as HTML in a notebook. Settings come
        first, then layers that are not alike, then each block's first difference in training,
        with the cause ahead of what it spreads to. Two seeds of a healthy program seldom have any.
    """
    ours = open_training_run("run", run, tag_patterns)
    theirs = open_training_run("reference", reference, tag_patterns)
    check_tag_patterns([ours, theirs])
    return Differences(ours, theirs)


def _extent(run: Run, reference: Run) -> str:
    """What an answer of "no difference" does not cover."""
    if not set(run.kinds()) & set(reference.kinds()):
        return " Only the loss was compared: they have no statistics of tensors in common."
    ours, theirs = (
        max(int(side.steps(kind).max(initial=0)) for kind in side.kinds())
        for side in (run, reference)
    )
    if max(ours, theirs) <= _OTHER_LENGTH * min(ours, theirs):
        return ""
    return f" The run's records end at step {ours}, and the reference's at {theirs}."
