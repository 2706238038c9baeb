"""The runs that TensorBoard was pointed at, and the few of them that are kept open."""

import copy
import dataclasses
import functools
import hashlib
import os
import posixpath
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Protocol

import cachetools

from tensorboard_plugin.blocks.protocol import Query
from tensorboard_plugin.blocks.routes.selection import Selection
from tensorboard_plugin.blocks.runs.cached_table import CachedTable
from tensorboard_plugin.blocks.runs.limits import Cache
from tensorboard_plugin.blocks.runs.names import experiments, relatives
from tfsummaries._core import urls
from tfsummaries._core.schema import FILE_SUFFIX, STATS
from tfsummaries._core.tags import LOSS, SEGMENT, TRAIN, is_evaluation, segment_starts, split_run
from tfsummaries._read import Convention, InputError, MissingError, Run, Series, find_runs, unknown

CACHE_BYTES = 384 * 2**20  # Values that were read from tables.
INDEX_BYTES = 128 * 2**20  # The indexes of open runs. The one in use stays, whatever its size.
EXCERPT_BYTES = 96 * 2**20  # What the diagnosis read. Apart, so that reading ahead cannot drop it.
_GLANCE_BYTES = 32 * 2**20  # Values of a run that is read only for its diagnosis.
_RUN_BYTES = 2**20  # What an open run costs beside its index.
_SETTINGS_BYTES = 2**16
_SEARCH_SECONDS = 5  # for a run with per-layer data. The next reload goes on from there.
_KEPT_SELECTIONS = 2  # a run may be drawn under its own names and under the main run's


class RunSource(Protocol):
    """Where runs come from: event files, or TensorBoard's data provider."""

    def discover(self) -> tuple[list[str], list[str]]:
        """The names of the runs, and notices for the user."""

    def read(self, name: str, earlier: Run | None) -> Run:
        """A discovered run as it is now. `earlier` is the last answer for it, if that was kept."""

    def extent(self, name: str) -> "Extent":
        """What is known of a discovered run without reading it."""


@dataclasses.dataclass(frozen=True)
class Extent:
    """The files of a run and their size, to tell without reading whether the run has changed."""

    files: tuple[str, ...] = ()  # their base names
    size: int = 0  # in bytes
    state: int = 0  # stands for both where there are no files

    @property
    def is_ours(self) -> bool:
        return any(name.endswith(FILE_SUFFIX) for name in self.files)


class Folders:
    """Event files below some folders, each with a prefix for its runs' names, or None."""

    def __init__(self, roots: Mapping[str, str | None], conventions: Sequence[Convention]) -> None:
        self._roots, self._conventions = roots, conventions
        self._unread: dict[str, Run] = {}
        self._found: dict[str, Mapping[str, Run]] = {}  # by root

    def discover(self) -> tuple[list[str], list[str]]:
        runs: dict[str, Run] = {}
        notices: list[str] = []
        for root, prefix in self._roots.items():
            try:
                self._found[root] = find_runs(root, allow_empty=True, on_error=notices.append)
            except MissingError:  # TensorBoard is often started before training makes the folder.
                self._found[root] = {}
            except InputError as error:  # The runs that were found before an outage stay.
                notices.append(str(error))
            for name, run in self._found.get(root, {}).items():
                full = posixpath.join(prefix or "", name).removesuffix("/.")
                runs[posixpath.join(urls.shown(root), name) if full in runs else full] = run
        self._unread = runs
        return list(runs), notices[:5]

    def read(self, name: str, earlier: Run | None) -> Run:
        run = earlier or Run(name, self._unread[name].lister, self._conventions)
        run.refresh()
        return run

    def extent(self, name: str) -> Extent:
        run = self._unread[name]
        return Extent(tuple(os.path.basename(file.path) for file in run.lister()), run.size())


class OpenRun:
    """A run as it was at one moment, so that a reload cannot change it under a request."""

    def __init__(self, name: str, live: Run, cache: Cache, excerpts: Cache) -> None:
        live.tensors()
        self.name, self.live = name, live
        self.run = copy.copy(live)  # Shares the index, which a refresh replaces and never alters.
        self.version = uuid.uuid4().hex  # Unlike a counter, it survives a restart of the server.
        self.nbytes = live.nbytes + _RUN_BYTES
        self.cache, self.excerpts = cache, excerpts
        self._selection = functools.lru_cache(_KEPT_SELECTIONS)(
            functools.partial(Selection, self.run)
        )
        self._tables: dict[tuple[str, str], CachedTable] = {}
        self._lock = threading.Lock()

    @functools.cached_property
    def loss(self) -> tuple[str, Series]:
        """The tag that the diagnosis takes for the loss, or "", and its points."""
        tag = self.run.best_tag(LOSS)
        return tag, self.run.scalars(tag)

    @functools.cached_property
    def segments(self) -> list[int]:
        """The first step of each segment but the first."""
        marks = self.run.scalars(SEGMENT)
        return segment_starts(marks.steps, marks.values)

    def selection(self, query: Query, guide: Selection | None = None) -> Selection:
        """The last ones are kept: a view's many requests share their search and grouping."""
        search, group, pattern = (query.text(name, "") for name in ("search", "group", "pattern"))
        if group not in ("", "layer") and (query.integer("group") or 0) < 1:
            raise InputError(f"group={group!r}: a path depth is 1 or more")
        return self._selection(search, group, pattern, guide)

    def table(self, kind: str, table: str = STATS) -> CachedTable:
        with self._lock:
            if (kind, table) not in self._tables:
                self._tables[kind, table] = CachedTable(
                    self.run, kind, table, self.cache, self.name
                )
            return self._tables[kind, table]


class RunPool:
    def __init__(self, source: RunSource) -> None:
        self.cache = Cache(CACHE_BYTES)
        self._excerpts = Cache(EXCERPT_BYTES)
        self._source = source
        self.names: list[str] = []
        self._first = ""
        self._bare: dict[str, Extent] = {}  # runs that had no per-layer data, as they were then
        self._open: cachetools.LRUCache[str, OpenRun]
        self._open = cachetools.LRUCache(INDEX_BYTES, lambda run: min(run.nbytes, INDEX_BYTES))
        self._lock = threading.Lock()
        self._run_lock = functools.cache(lambda name: threading.Lock())

    def discover(self) -> dict[str, object]:
        self.names, notices = self._source.discover()
        above = {posixpath.dirname(name) or "." for name in self.names if name != "."}
        above |= {"."} if self.names[1:] else set()
        runs = [name for name in self.names if not (name in above and self._has_no_curve(name))]
        return {"runs": runs, "first": self._first_run(runs), "notices": notices}

    def _has_no_curve(self, name: str) -> bool:
        """Whether it holds only settings, as the folder of a sweep or a trial does."""
        extent = self.extent(name)
        if extent.is_ours or not 0 < extent.size <= _SETTINGS_BYTES:
            return False
        if (found := self.cache.get(key := ("no curve", name, extent))) is None:
            run = self.glance(name).run
            found = not (run.scalar_tags() or run.histogram_tags() or run.kinds())
            self.cache.put(key, found, len(name))
        return bool(found)

    def _first_run(self, runs: list[str]) -> str:
        """A training run with per-layer data. It stays first when others appear."""
        if self._first in self.names:
            return self._first
        names = [run for experiment in experiments(runs) for run in experiment.runs]
        names.sort(key=lambda n: (split_run(n)[1] != TRAIN, is_evaluation(n, (), ())))
        deadline = time.monotonic() + _SEARCH_SECONDS
        for name in names:
            extent = self.extent(name)
            is_too_late = time.monotonic() > deadline and not extent.is_ours
            if is_too_late or self._bare.get(name) == extent:
                continue
            if self.open(name, refresh=True).run.kinds():
                self._first = name
                return name
            self._bare[name] = extent
        return names[0] if names else ""

    def _check(self, name: str) -> None:
        """Only a discovered name opens anything: a name is never used as a path."""
        if name not in self.names:
            self.names = self._source.discover()[0]
        if name not in self.names:
            raise unknown("run", name[:200], self.names)

    def extent(self, name: str) -> Extent:
        self._check(name)
        return self._source.extent(name)

    def relatives(self, name: str) -> list[str]:
        """The runs that its diagnosis may read, itself too."""
        return relatives(tuple(self.names)).get(name, [name])

    def state(self, name: str) -> str:
        """A text that changes when the run or a relative of it does. Nothing is read for it."""
        extents = [(other, self.extent(other)) for other in self.relatives(name)]
        return hashlib.sha256(ascii(extents).encode()).hexdigest()[:16]

    def selection(self, name: str, query: Query) -> Selection:
        """With `names_of` in the query, matching tensors take the names they have in that run."""
        main = query.text("names_of", name)
        guide = None if main == name else self.open(main).selection(query)
        return self.open(name).selection(query, guide)

    def is_open(self, name: str) -> bool:
        return name in self._open

    def glance(self, name: str) -> OpenRun:
        """The run as it is now, without pushing what the user looks at out of memory."""
        if self.is_open(name):
            return self.open(name, refresh=True)
        self._check(name)
        own = Cache(_GLANCE_BYTES)
        return OpenRun(name, self._source.read(name, None), own, own)

    def open(self, name: str, *, refresh: bool = False) -> OpenRun:
        self._check(name)
        with self._lock:
            run_lock = self._run_lock(name)
        with run_lock:
            with self._lock:
                known: OpenRun | None = self._open.get(name)
            if known is None or refresh:
                live = self._source.read(name, known.live if known else None)
                if not known or live is not known.live or live.version != known.run.version:
                    known = OpenRun(name, live, self.cache, self._excerpts)
            with self._lock:
                self._open[name] = known
        return known

    def index_bytes(self) -> int:
        return sum(opened.nbytes for opened in self._open.values())
