"""Two points of a sweep, held against each other prompt by prompt."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from playground.errors import PlaygroundError
from playground.lab.comparison import Comparison
from playground.lab.sweep.cells import SweepCell
from playground.lab.sweep.points import Pool
from playground.lab.uncertainty import LEVEL, paired_difference

_Runs = list[tuple[SweepCell, SweepCell]]  # of one prompt, a pair for each seed


@dataclass(frozen=True)
class Disagreement:
    """A prompt on which two points score differently. The cells are those of the seed that shows it best."""

    prompt: str
    difference: float
    a: SweepCell = field(repr=False)
    b: SweepCell = field(repr=False)

    @property
    def comparison(self) -> Comparison:
        left, right = self.a.trace, self.b.trace
        assert left and right, "a cell that has a quality has a run"
        return Comparison(left, right)


@dataclass(frozen=True)
class Paired:
    """`difference` is a's quality minus b's, over the runs that both have."""

    a: str
    b: str
    difference: float
    interval: tuple[float, float]
    p: float
    test: str
    prompts: int
    seeds: int
    unpaired: int  # runs that have a quality on one side only
    forward_passes: tuple[float, float]
    is_graded: bool = field(repr=False)  # otherwise the quality is agreement with the exact run
    disagreements: list[Disagreement] = field(repr=False)

    @property
    def is_clear(self) -> bool:
        low, high = self.interval
        return self.p < LEVEL and (low > 0 or high < 0)

    @property
    def verdict(self) -> str:
        if self.is_clear:
            ahead, behind = (self.a, self.b) if self.difference > 0 else (self.b, self.a)
            finding = (
                f"{ahead} {'scores higher' if self.is_graded else 'is nearer the exact run'} than {behind}"
            )
        else:
            finding = f"The data cannot tell {self.a} and {self.b} apart"
        scope = f"{self.prompts:,} prompts" if self.prompts > 1 else "this one prompt"
        scope += f" with {self.seeds} seeds" * (self.seeds > 1)
        low, high = (f"{100 * end:+.1f}" for end in self.interval)
        p = f"p = {self.p:.2g}" if self.p >= 0.001 else "p < 0.001"
        passes = "{:.4g} passes against {:.4g}".format(*self.forward_passes)
        left_out = f" Runs that only one of them has are left out: {self.unpaired:,}." * bool(self.unpaired)
        return (
            f"{finding}, on {scope}. {self.a} minus {self.b} is {100 * self.difference:+.1f} points "
            f"(95% interval {low} to {high}; {p} by {self.test}), in {passes}.{left_out}"
        )

    def to_dict(self) -> dict[str, Any]:
        """A disagreement is the indexes of its two cells."""
        figures = ("a", "b", "difference", "interval", "p", "forward_passes", "verdict")
        cells = [[one.a.index, one.b.index] for one in self.disagreements]
        return {name: getattr(self, name) for name in figures} | {"disagreements": cells}

    def __str__(self) -> str:
        return self.verdict


def pair(a: Pool, b: Pool, is_graded: bool) -> Paired:
    by_prompt: dict[int, _Runs] = {}
    unpaired = 0
    for one, other in zip(a.cells, b.cells, strict=True):
        if one.quality is not None and other.quality is not None:
            by_prompt.setdefault(one.plan.case, []).append((one, other))
        unpaired += (one.quality is None) != (other.quality is None)
    if not by_prompt:
        raise PlaygroundError(f"No prompt has a quality for both {a.name} and {b.name}.", "paired")
    prompts = list(by_prompt.values())
    gaps = [fmean(map(_gap, runs)) for runs in prompts]
    # One prompt says nothing of others, so the question is then how the two do on it, over seeds.
    found = paired_difference(gaps if prompts[1:] else list(map(_gap, prompts[0])))
    own, others = (
        fmean(result.forward_passes for runs in prompts for both in runs if (result := both[side].result))
        for side in (0, 1)
    )
    return Paired(
        a.name,
        b.name,
        *found,
        prompts=len(prompts),
        seeds=max(map(len, prompts)),
        unpaired=unpaired,
        forward_passes=(own, others),
        is_graded=is_graded,
        disagreements=[
            _disagreement(runs, gap) for runs, gap in zip(prompts, gaps, strict=True) if round(gap, 9)
        ],
    )


def _gap(both: tuple[SweepCell, SweepCell]) -> float:
    return (both[0].quality or 0) - (both[1].quality or 0)


def _disagreement(runs: _Runs, gap: float) -> Disagreement:
    one, other = max(runs, key=lambda both: _gap(both) * gap)
    return Disagreement(one.prompt, gap, one, other)
