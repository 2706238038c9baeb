"""Which tensors are in view, and the lines that they make."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence

from tensorboard_plugin.blocks.routes import patterns
from tfsummaries._compare import match_runs
from tfsummaries._core import schema
from tfsummaries._core.blocks import BlockRule, Outline, block_rule
from tfsummaries._core.schema import Row
from tfsummaries._core.statistics import TABLE
from tfsummaries._read import Run, group_by

BLOCK, TENSOR, OTHER = "block", "tensor", "other"


@dataclasses.dataclass(frozen=True)
class RowGroup:
    """A row of a heatmap or a table, or a line of a chart: some rows of a table, rolled up."""

    name: str
    block: str
    role: str
    size: int = 1
    members: tuple[int, ...] = dataclasses.field(default=(), repr=False)  # not sent to the page
    label: str = ""  # what the user would call it, where that is not its recorded name

    def has(self, statistic: str, rows: Sequence[Row]) -> bool:
        """Whether the statistic applies to a member, and several members' can be joined."""
        applies = any(statistic not in rows[number].omit for number in self.members)
        return applies and (self.size == 1 or statistic in TABLE)

    @classmethod
    def of(cls, name: str, block: str, role: str, members: Sequence[int]) -> "RowGroup":
        return cls(name, block, role, len(members), tuple(members))


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """A search and a grouping, applied to one run."""

    run: Run
    search: str = ""
    group: str = ""  # "", "layer" or a path depth
    pattern: str = ""
    # The same choice in the main run. Our rows then take the names of their counterparts there.
    guide: "Selection | None" = None
    _rows: dict[tuple[str, str], Sequence[Row]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def outline(self) -> Outline:
        return self.guide.outline if self.guide else self.run.outline

    @functools.cached_property
    def rule(self) -> BlockRule | None:
        if self.pattern:
            # A dry run tells which names a rule is asked about: for a path, it is its merge's.
            names: dict[str, None] = {}
            self._all_rows(lambda name, layer: names.setdefault(name))
            found = patterns.matches(self.pattern, tuple(names), ignore_case=False)
            return lambda name, layer: found.get(name) or None
        if self.group == "layer":
            return lambda name, layer: layer
        return block_rule(int(self.group)) if self.group else self.run.outline.rule

    @functools.cached_property
    def _found(self) -> Collection[str]:
        rows = [row for table, kind in self._tables() for row in self.rows(kind, table)]
        pairs = {(row.name, self.outline.tensor(row.name)) for row in rows}
        pairs |= {(block, self.outline.block(block)) for block in {row.block for row in rows}}
        texts = tuple(sorted({text for pair in pairs for text in pair}))
        found = patterns.matches(self.search, texts, ignore_case=True)
        return {name for name, label in pairs if name in found or label in found}

    def _tables(self) -> list[tuple[str, str]]:
        return [(t, kind) for t in (schema.STATS, schema.PATHS) for kind in self.run.kinds(t)]

    def _all_rows(self, rule: BlockRule | None) -> list[Row]:
        tables = self._tables()
        return [row for table, kind in tables for row in self.run.rows(kind, table, blocks=rule)]

    @functools.cached_property
    def _guide_names(self) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """What the guide calls our tensors, and our blocks."""
        assert self.guide
        homes = {
            row.name: row.block for kind in self.guide.run.kinds() for row in self.guide.rows(kind)
        }
        matched = match_runs(self.guide.run, self.run).names()
        tensors: dict[str, str] = {}
        links = set()
        rows = self._all_rows(self.rule)
        for row in rows:
            if matched.get(row.name) in homes:
                tensors[row.name] = matched[row.name]
                links.add((row.block, homes[matched[row.name]]))
        # A block that covers parts of two others is the counterpart of neither.
        ours, theirs = (collections.Counter(link[side] for link in links) for side in (0, 1))
        blocks = {own: other for own, other in links if ours[own] == theirs[other] == 1}
        # A name without a counterpart must not pass for one that another has been given.
        for given, own in (tensors, {r.name for r in rows}), (blocks, {r.block for r in rows}):
            clashing = own.difference(given).intersection(given.values())
            given.update({name: f"{name} ({self.run.name})" for name in clashing})
        return tensors, blocks

    def renamed_blocks(self) -> dict[str, str]:
        """Our name for each block that the guide calls otherwise, in forward order."""
        blocks = self._guide_names[1] if self.guide else {}
        order = self.run.block_order(self.rule)
        return {blocks[own]: own for own in order if blocks.get(own, own) != own}

    def block_order(self) -> list[str]:
        blocks = self._guide_names[1] if self.guide else {}
        return list(dict.fromkeys(blocks.get(b, b) for b in self.run.block_order(self.rule)))

    def rows(self, kind: str, table: str = schema.STATS) -> Sequence[Row]:
        """All rows, regrouped."""
        if (kind, table) not in self._rows:
            rows = self.run.rows(kind, table, blocks=self.rule)
            self._rows[kind, table] = tuple(map(self._renamed, rows)) if self.guide else rows
        return self._rows[kind, table]

    def _renamed(self, row: Row) -> Row:
        tensors, blocks = self._guide_names
        names = tensors.get(row.name, row.name), blocks.get(row.block, row.block)
        same = names == (row.name, row.block)
        return row if same else dataclasses.replace(row, name=names[0], block=names[1])

    def labelled(self, lines: Sequence[RowGroup]) -> Sequence[RowGroup]:
        outline = self.outline
        if not (outline.aliases or outline.block_aliases):
            return lines
        labels = ((outline.block if x.role == BLOCK else outline.tensor)(x.name) for x in lines)
        return [dataclasses.replace(x, label=text) for x, text in zip(lines, labels, strict=True)]

    def finds(self, name: str) -> bool:
        return not self.search or name in self._found

    def shows(self, row: Row) -> bool:
        return self.finds(row.block) or self.finds(row.name)

    def tensors(self, rows: Sequence[Row]) -> list[RowGroup]:
        return singly(rows, self.shows)

    def blocks(self, rows: Sequence[Row], opened: Collection[str] = ()) -> list[RowGroup]:
        """Blocks in forward order, an open one followed by its tensors.

        A block's figure always covers all of it. So where the search finds tensors but not their
        block, they stand in its place.
        """
        lines = []
        for block, members in group_by(row.block for row in rows).items():
            whole = self.finds(block)
            if whole:
                lines.append(RowGroup.of(block, block, BLOCK, members))
            if not whole or block in opened:
                shown = [n for n in members if whole or self.finds(rows[n].name)]
                lines += [RowGroup(rows[n].name, block, TENSOR, 1, (n,)) for n in shown]
        return lines

    def found_blocks(self, rows: Sequence[Row]) -> list[RowGroup]:
        """For the depth profile: each block, of only the tensors that the search finds."""
        shown = {
            block: [n for n in members if self.shows(rows[n])]
            for block, members in group_by(row.block for row in rows).items()
        }
        return [RowGroup.of(block, block, BLOCK, found) for block, found in shown.items() if found]


def singly(rows: Sequence[Row], keep: Callable[[Row], bool]) -> list[RowGroup]:
    """A line for each row that is kept."""
    return [RowGroup(r.name, r.block, TENSOR, 1, (n,)) for n, r in enumerate(rows) if keep(r)]
