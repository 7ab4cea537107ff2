"""Names the files in an output folder, so that none replaces another recording's."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

from antiphon_cli.batch.index import FolderIndex
from antiphon_cli.batch.inputs import Input
from antiphon_cli.io.inputs import is_live


def name_outputs(inputs: list[Input], index: FolderIndex, suffix: str) -> dict[Input, PurePath]:
    """A name in the folder for each input, whatever their order.

    A recording keeps the name that it has. Otherwise `mon/call.wav` is `call.srt`. If that is
    taken or disputed it is `call.wav.srt`, where the extension tells the rivals apart, or else
    `mon/call.srt`, and so on up its path. Numbers are the last resort.
    """
    names = {one: name for one in inputs if (name := _earlier_name(one, index, suffix))}
    given = {_key(name) for name in names.values()}

    def give(one: Input, name: PurePath) -> bool:
        if _key(name) in given or _is_taken(name, index):
            return False
        names[one] = name
        given.add(_key(name))
        return True

    places = {one: _places(one) for one in inputs if one not in names}
    while places:
        rivals: dict[str, list[tuple[Input, PurePath]]] = defaultdict(list)
        for one, choices in places.items():
            if place := next(choices, None):
                rivals[_key(place.with_suffix(suffix))].append((one, place))
        for group in (rivals[key] for key in sorted(rivals)):
            short = group[0][1].with_suffix(suffix)
            if len(group) == 1 and give(group[0][0], short):
                continue
            extensions = [place.suffix.casefold() for _, place in group]
            if owner := index.entry(short):
                extensions.append(PurePath(owner.recording).suffix.casefold())
            for one, place in group:
                if place.suffix and extensions.count(place.suffix.casefold()) == 1:
                    give(one, _extended(place, suffix))
        still_trying = (one for group in rivals.values() for one, _ in group)
        places = {one: places[one] for one in still_trying if one not in names}

    for one in sorted(set(inputs) - set(names), key=lambda one: index.identify(one.name)):
        next(name for name in _numbered(one, suffix) if give(one, name))
    return names


def _earlier_name(one: Input, index: FolderIndex, suffix: str) -> PurePath | None:
    """The name that an earlier run gave the recording. A pipe is a new recording every time."""
    if is_live(one.name):
        return None
    unnumbered = (n for p in _places(one) for n in (p.with_suffix(suffix), _extended(p, suffix)))
    numbered = itertools.takewhile(lambda name: _is_taken(name, index), _numbered(one, suffix))
    identity = index.identify(one.name)
    entries = filter(None, map(index.entry, itertools.chain(unnumbered, numbered)))
    return next((PurePath(e.output) for e in entries if e.recording == identity), None)


def _places(one: Input) -> Iterator[PurePath]:
    """An input's place, and then the same under more and more of the folders that hold it."""
    yield one.place
    if not is_live(one.name):
        parts = Path(os.path.abspath(one.name)).parts[1:]  # noqa: PTH100
        for count in range(len(one.place.parts) + 1, len(parts) + 1):
            yield PurePath(*parts[-count:])


def _numbered(one: Input, suffix: str) -> Iterator[PurePath]:
    return (_extended(one.place, f".{number}{suffix}") for number in itertools.count(2))


def _extended(place: PurePath, suffix: str) -> PurePath:
    return place.with_name(place.name + suffix)


def _is_taken(name: PurePath, index: FolderIndex) -> bool:
    return bool(index.entry(name)) or holds_anything(index.folder / name)


def holds_anything(path: Path) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def _key(name: PurePath) -> str:
    return name.as_posix().casefold()
