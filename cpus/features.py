"""An architecture's features, and what adding or removing one does to the rest."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from emusandbox.cpus.names import suggestion
from emusandbox.errors import InputError

__all__ = ["Feature", "Features"]


class Feature(NamedTuple):
    name: str
    title: str  # completes "this instruction needs ..."
    enable: str  # compiler flags that bring it in
    avoid: str  # completes "rebuild with ..."
    implies: tuple[str, ...] = ()
    level: bool = False  # a version of the architecture, which is the core's for good
    drops: tuple[str, ...] = ()  # what this version no longer has


class Features(Mapping[str, Feature]):
    """Features by name, from the most basic to the most telling.

    `spellings` has other names for changes, each standing for one or more of our own. The key "v7:fp" is what "fp"
    means from that level on.
    """

    def __init__(self, features: Iterable[Feature], spellings: dict[str, str]) -> None:
        self._features = {feature.name: feature for feature in features}
        self.spellings = spellings

    def __getitem__(self, name: str) -> Feature:
        return self._features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def ordered(self, names: Iterable[str]) -> list[str]:
        chosen = set(names)
        return [name for name in self if name in chosen]

    def levels(self, names: Iterable[str]) -> list[str]:
        return [name for name in self.ordered(names) if self[name].level]

    def implied(self, names: Iterable[str]) -> frozenset[str]:
        """The features with all that they imply."""
        present: set[str] = set()
        for name in names:
            self._add(present, name)
        return frozenset(present)

    def changed(self, features: frozenset[str], changes: Iterable[str], title: str) -> frozenset[str]:
        """A core's features after changes such as "vfp2" and "noneon", taken in order."""
        present = set(features)
        levels = self.levels(features)
        for change in changes:
            for step in self._steps(change, levels):
                if step in self:
                    self._add(present, step)
                else:
                    self._remove(present, step.removeprefix("no"))
            if moved := self.levels(present ^ features):
                verb = "needs" if moved[-1] in present else "would take away"
                raise InputError(
                    f"+{change} {verb} {self[moved[-1]].title}, and the {title} is {self[levels[-1]].title}; "
                    "start from another core"
                )
        return frozenset(present)

    def _steps(self, change: str, levels: list[str]) -> list[str]:
        if change in self or (change.startswith("no") and change[2:] in self):
            return [change]
        for key in (*(f"{level}:{change}" for level in reversed(levels)), change):
            if key in self.spellings:
                return self.spellings[key].split()
        if change.startswith("no") and change[2:] in self.spellings:
            return ["no" + self.spellings[change[2:]].split()[0]]
        optional = [name for name in self if not self[name].level]
        known = [*optional, *(key for key in self.spellings if ":" not in key)]
        known += ["no" + name for name in known if not name.startswith("no")]
        raise InputError(f"unknown feature {change!r}; {suggestion(change, dict.fromkeys(known), optional)}")

    def _add(self, present: set[str], name: str) -> None:
        if name not in present:
            present.add(name)
            for implied in self[name].implies:
                self._add(present, implied)
            present.difference_update(self[name].drops)

    def _remove(self, present: set[str], name: str) -> None:
        # A level stays, so that one can ask what a program does without any one thing that the level brought.
        present.discard(name)
        for other in [other for other in present if name in self[other].implies and not self[other].level]:
            self._remove(present, other)
