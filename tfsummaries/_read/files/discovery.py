"""Which folders are runs, and which files belong to them."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tfsummaries._core import urls
from tfsummaries._core.errors import InputError
from tfsummaries._core.text import natural_key
from tfsummaries._read.files import storage
from tfsummaries._read.files.remote import RemoteFolder

Logdirs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
# The files of a run, as they are now.
Lister = Callable[[], list[storage.EventFile]]
OnError = Callable[[str], None]


class _Place(NamedTuple):
    """A folder that holds event files."""

    path: str
    identity: str  # its real path, which all links to it share
    lister: Lister
    is_file: bool = False  # only one of its files was given


class _Found(NamedTuple):
    """What one of the paths that were given leads to."""

    shown: str
    home: str  # its absolute path, or for a file that of its folder
    places: list[_Place]


def discover(logdirs: Logdirs, on_error: OnError, *, allow_empty: bool) -> dict[str, Lister]:
    """Runs by name, in natural order.

    A name is the path below the one folder given, or below the folder that several have in common.
    """
    if not isinstance(logdirs, (Iterable, os.PathLike)):
        raise TypeError(f"logdir must be the path of a folder, not {type(logdirs).__name__}")
    given = [logdirs] if isinstance(logdirs, (str, bytes, os.PathLike)) else list(logdirs)
    if not given:
        raise InputError("no log folder was given")
    texts = [urls.text_of(logdir) for logdir in given]
    found = [(_remote if urls.is_remote(text) else _local)(text, on_error) for text in texts]
    top = os.path.commonpath([one.home for one in found])
    same: dict[str, list[_Place]] = {}  # links and repeated arguments lead to one folder
    for one in found:
        if not one.places and not allow_empty:
            raise InputError(f"{one.shown}: no event files (names with 'tfevents') in or below it")
        for place in one.places:
            same.setdefault(place.identity, []).append(place)
    runs = {}
    for places in same.values():
        whole = next((place for place in places if not place.is_file), None)
        runs[_name((whole or places[0]).path, top)] = whole.lister if whole else _joined(places)
    return {name: runs[name] for name in sorted(runs, key=natural_key)}


def _local(logdir: str, on_error: OnError) -> _Found:
    path = storage.existing_path(logdir)
    if os.path.isdir(path):
        places = [
            _Place(folder, os.path.realpath(folder), _folder_lister(folder))
            for folder in _walk(path, on_error)
        ]
        return _Found(path, os.path.abspath(path), places)
    home = os.path.abspath(os.path.dirname(path))
    place = _Place(home, os.path.realpath(home), lambda: [storage.LocalFile(path)], is_file=True)
    return _Found(path, home, [place])


def _remote(url: str, on_error: OnError) -> _Found:
    """Runs are named as if each scheme were a top folder: `s3://a/b` as `/s3/a/b`."""
    root = RemoteFolder(url)
    shown = root.shown.removeprefix("file://")
    home = os.path.abspath("/" + shown.replace("://", "/") if "://" in shown else shown)
    if (names := root.find()) is None:
        home = os.path.dirname(home)
        return _Found(root.shown, home, [_Place(home, home, lambda: [root.as_file()], True)])

    def lister(folder: str) -> Lister:
        return lambda: [
            f for f in root.files_in(folder) if _is_event_name(posixpath.basename(f.path))
        ]

    folders = {folder for folder, name in map(posixpath.split, names) if _is_event_name(name)}
    paths = {folder: os.path.normpath(os.path.join(home, folder)) for folder in sorted(folders)}
    return _Found(root.shown, home, [_Place(p, p, lister(folder)) for folder, p in paths.items()])


def _is_event_name(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")


def _name(folder: str, top: str) -> str:
    name = os.path.relpath(folder, top).replace(os.sep, "/")
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def _walk(root: str, on_error: OnError) -> Iterator[str]:
    """Each run once. Links come last, so that a run keeps its real name beside `latest`."""
    inside = os.path.join(os.path.realpath(root), "")
    seen: set[str] = set()
    pending: list[str] = [root]
    linked: list[str] = []
    while pending or linked:
        folder = pending.pop() if pending else linked.pop(0)
        place = os.path.join(os.path.realpath(folder), "")
        if place in seen or (place != inside and inside.startswith(place)):
            continue  # a loop, or a link that leads back up and would bring in the neighbours
        seen.add(place)
        try:
            folders, links, others = storage.list_folder(folder)
        except OSError as error:
            if folder is root:
                raise InputError(f"{root}: {storage.cause(error)}") from None
            on_error(f"{folder}: skipped: {storage.cause(error)}")
            continue
        pending += [os.path.join(folder, name) for name in sorted(folders, reverse=True)]
        linked += [os.path.join(folder, name) for name in sorted(links)]
        if any(map(_is_event_name, others)):
            yield folder


def _folder_lister(folder: str) -> Lister:
    def files() -> list[storage.EventFile]:
        try:
            names = storage.list_folder(folder)[2]
        except OSError:  # the run was deleted
            return []
        return [storage.LocalFile(os.path.join(folder, n)) for n in names if _is_event_name(n)]

    return files


def _joined(places: list[_Place]) -> Lister:
    return lambda: list({file.path: file for place in places for file in place.lister()}.values())
