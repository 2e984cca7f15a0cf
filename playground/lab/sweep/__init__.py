"""A sweep from Python. `import playground` loads this file, so its imports wait for the call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from playground.lab.grading import Scorer
    from playground.lab.sweep.results import Sweep


def sweep(
    prompt: str = "",
    *,
    vary: Mapping[str, Iterable[Any] | str] | None = None,
    prompts: str | PathLike[str] | Sequence[Any] | None = None,
    expected: str | float | Sequence[str] | None = None,
    fill: bool | None = None,
    columns: Mapping[str, str | None] | None = None,
    template: str | None = None,
    shots: int | None = None,
    limit: int | None = None,
    scorer: Scorer = "auto",
    raw: bool = False,
    batch: int | None = None,
    replicas: int | None = None,
    ray_address: str | None = None,
    store: str | PathLike[str] | None = None,
    model: str | PathLike[str] | None = None,
    kind: Literal["text", "image"] | None = None,
    progress: Callable[[Sweep], object] | bool = True,
    **settings: Any,
) -> Sweep:
    """Run a prompt, or a file or list of `prompts`, with every combination of the values in `vary`.

    `vary` maps one or two settings to lists, ranges or text such as "2..32x2". `settings` are fixed, and may
    include those of `load`. `columns`, `template`, `shots` and `limit` are as in `read_prompts`, and `scorer`
    as in `grade`. Prompts with [MASK] holes are canvases, unless `fill` is False.

    Up to `batch` runs share a pass. The file `store` keeps each finished run, and a sweep that finds its runs
    there does not repeat them. `progress` is called with the sweep so far; True draws a bar in a terminal or
    a notebook. Ctrl-C returns what is finished.

    `replicas` spreads the runs over that many processes on Ray Serve, on this machine or at `ray_address`.
    """
    from playground.lab.sweep.local import open_pictures, run_here
    from playground.lab.sweep.plan import kind_from_files, plan_sweep
    from playground.lab.sweep.results import Sweep
    from playground.lab.sweep.store import RunStore
    from playground.settings.description import validate, whole_number
    from playground.settings.loading import LoadOptions
    from playground.settings.replicas import ReplicaOptions
    from playground.status import progress_bar

    holding = {name: settings.pop(name, None) for name in LoadOptions.model_fields if name != "quantization"}
    options = validate(LoadOptions, holding)
    spread = validate(ReplicaOptions, {"replicas": replicas, "ray_address": ray_address})
    batch = None if batch is None else whole_number(batch, "batch", 1, 1024)
    opened = cache(lambda: RunStore(store))  # late, so that a sweep which is refused leaves no file
    plan = plan_sweep(
        prompt,
        vary,
        open_pictures(settings) | {"model": model},
        prompts=prompts,
        expected=expected,
        fill=fill,
        kind=kind,
        columns=columns,
        template=template,
        shots=shots,
        limit=limit,
        scorer=scorer,
        raw=raw,
        kind_of=kind_from_files,
        seed=lambda: opened().seed(),
    )
    result = Sweep(plan, opened())
    with progress_bar(shown=progress is True) as draw:
        report = progress if callable(progress) else lambda now: draw(now.status, now.done, now.total)
        run_here(result, options, spread, report, batch)
    return result
