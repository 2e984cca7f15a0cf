"""A point pools the cells that differ only in their prompt and their seed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from playground.errors import PlaygroundError
from playground.frames import Record
from playground.lab.sweep.axes import VARIANT, point_name
from playground.lab.sweep.cells import SweepCell
from playground.lab.uncertainty import pooled_interval


@dataclass(eq=False)
class Pool:
    """The cells of one point. Every pool has them in the same order of prompts and seeds."""

    place: list[int | None]  # on each axis, with None for the seed
    settings: dict[str, Any]
    cells: list[SweepCell] = field(default_factory=list)

    @property
    def name(self) -> str:
        return point_name(self.settings)

    def point(self) -> Record:
        """The means over the runs that have a quality or, where none has, over those that have finished."""
        scores: dict[int, list[float]] = {}
        for cell in self.cells:
            if cell.quality is not None:
                scores.setdefault(cell.plan.case, []).append(cell.quality)
        results = [
            cell.result for cell in self.cells if cell.result and (cell.quality is not None or not scores)
        ]
        return Record(
            point=self.place,
            settings=self.settings,
            prompts=len(scores),
            runs=len(results),
            quality=_mean(map(fmean, scores.values())),
            interval=list(pooled_interval(list(scores.values()))) if scores else None,
            forward_passes=_mean(result.forward_passes for result in results),
            seconds=_mean(result.seconds for result in results),
        )


def pools_of(cells: Iterable[SweepCell]) -> list[Pool]:
    pools: dict[tuple[int | None, ...], Pool] = {}
    for cell in cells:
        place = tuple(
            None if name == "seed" else at for name, at in zip(cell.values, cell.plan.place, strict=True)
        )
        if place not in pools:
            pools[place] = Pool(list(place), {name: v for name, v in cell.values.items() if name != "seed"})
        pools[place].cells.append(cell)
    return list(pools.values())


def find_pool(pools: Sequence[Pool], wanted: Any) -> Pool:
    """By its point, by some of its settings, or by its value on the first axis, such as a variant's name."""
    settings = wanted.get("settings", wanted) if isinstance(wanted, Mapping) else None
    if not isinstance(settings, Mapping):
        settings = dict.fromkeys(list(pools[0].settings)[:1] or [VARIANT], wanted)
    found = [p for p in pools if all(k in p.settings and p.settings[k] == v for k, v in settings.items())]
    if len(found) != 1:
        known = "; ".join(pool.name for pool in found or pools)
        problem = f"{len(found)} points. Give one of result.points" if found else "no point of this sweep"
        raise PlaygroundError(f"{wanted!r:.120} names {problem}. They are: {known:.400}.", "paired")
    return found[0]


def best_of(points: Iterable[Record]) -> Record | None:
    """By the sum and not the mean, so that a setting does not win by failing on the hard prompts."""
    scored = [point for point in points if point.quality]
    return max(scored, key=lambda p: (round(p.quality * p.prompts, 9), -p.forward_passes), default=None)


def _mean(values: Iterable[float]) -> float | None:
    return fmean(known) if (known := list(values)) else None
