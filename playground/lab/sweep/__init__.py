"""A sweep from Python. `import playground` loads this file, so its imports wait for the call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from playground.lab.sweep.results import Sweep


def sweep(
    prompt: str = "",
    *,
    vary: Mapping[str, Iterable[Any] | str],
    prompts: str | PathLike[str] | Sequence[str | Mapping[str, Any]] | None = None,
    expected: str | float | Sequence[str] | None = None,
    fill: bool = False,
    model: str | PathLike[str] | None = None,
    kind: Literal["text", "image"] | None = None,
    progress: Callable[[Sweep], object] | bool = True,
    **settings: Any,
) -> Sweep:
    """Run a prompt, or a file or list of `prompts`, with every combination of the values in `vary`.

    `vary` maps one or two settings to lists, ranges or text such as "2..32x2". `settings` are fixed, and may
    include those of `load`. With `fill`, each prompt is a canvas with [MASK] holes. `progress` is called
    with the sweep so far; True draws a bar in a terminal or a notebook. Ctrl-C returns what is finished.
    """
    from playground.lab.sweep.local import open_pictures, progress_bar, run_here
    from playground.lab.sweep.plan import kind_from_files, plan_sweep
    from playground.lab.sweep.results import Sweep
    from playground.settings.description import validate
    from playground.settings.loading import LoadOptions

    holding = {name: settings.pop(name, None) for name in LoadOptions.model_fields if name != "quantization"}
    options = validate(LoadOptions, holding)
    plan = plan_sweep(
        prompt,
        vary,
        open_pictures(settings) | {"model": model},
        prompts=prompts,
        expected=expected,
        fill=fill,
        kind=kind,
        kind_of=kind_from_files,
    )
    result = Sweep(plan)
    with progress_bar(shown=progress is True) as draw:
        run_here(result, options, progress if callable(progress) else draw)
    return result
