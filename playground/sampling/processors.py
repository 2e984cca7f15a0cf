"""Logit processors: small functions that change a step's logits before a token is proposed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from playground.sampling.upload import Upload
from playground.settings.text import TextSettings

# It changes (positions, vocabulary) logits in place.
LogitProcessor = Callable[[Tensor], None]


@dataclass(frozen=True)
class TextSoFar:
    """What a processor may know of a run, whichever engine steps it."""

    settings: TextSettings
    uses: Mapping[int, int]  # how often each token has been written
    stops: Sequence[int]


def frequency_penalty(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    penalty = text.settings.frequency_penalty
    return _subtract({t: penalty * uses for t, uses in text.uses.items()}, upload) if penalty else None


def end_penalty(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    penalty = text.settings.eos_penalty
    return _subtract(dict.fromkeys(text.stops, penalty), upload) if penalty else None


def processors_for(text: TextSoFar, upload: Upload) -> list[LogitProcessor]:
    """Those that the settings switch on. They are made before the pass, so that their data joins its copy."""
    return [processor for make in (frequency_penalty, end_penalty) if (processor := make(text, upload))]


def _subtract(amounts: Mapping[int, float], upload: Upload) -> LogitProcessor | None:
    if not amounts:
        return None
    tokens, values = upload.integers(list(amounts)), upload.floats(list(amounts.values()))

    def subtract(logits: Tensor) -> None:
        logits[:, tokens(logits.device)] -= values(logits.device)

    return subtract
