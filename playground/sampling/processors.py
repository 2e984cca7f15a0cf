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
    prompt: Sequence[int] = ()


def frequency_penalty(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    penalty = text.settings.frequency_penalty
    return _subtract({t: penalty * uses for t, uses in text.uses.items()}, upload) if penalty else None


def presence_penalty(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    penalty = text.settings.presence_penalty
    return _subtract({t: penalty for t, uses in text.uses.items() if uses}, upload) if penalty else None


def repetition_penalty(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    """As in transformers and vLLM, the prompt counts too."""
    penalty = text.settings.repetition_penalty
    if penalty == 1 or not (seen := {*text.prompt, *(t for t, uses in text.uses.items() if uses)}):
        return None
    tokens = upload.integers(list(seen))

    def scale(logits: Tensor) -> None:
        own = logits[:, tokens(logits.device)]
        logits[:, tokens(logits.device)] = (own / penalty).where(own > 0, own * penalty)

    return scale


def logit_bias(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    return _subtract({int(token): -bias for token, bias in text.settings.logit_bias.items()}, upload)


def end_penalty(text: TextSoFar, upload: Upload) -> LogitProcessor | None:
    penalty = text.settings.eos_penalty
    return _subtract(dict.fromkeys(text.stops, penalty), upload) if penalty else None


def processors_for(text: TextSoFar, upload: Upload) -> list[LogitProcessor]:
    """Those that the settings switch on. They are made before the pass, so that their data joins its copy."""
    makers = (repetition_penalty, frequency_penalty, presence_penalty, logit_bias, end_penalty)
    return [processor for make in makers if (processor := make(text, upload))]


def _subtract(amounts: Mapping[int, float], upload: Upload) -> LogitProcessor | None:
    if not amounts:
        return None
    tokens, values = upload.integers(list(amounts)), upload.floats(list(amounts.values()))

    def subtract(logits: Tensor) -> None:
        logits[:, tokens(logits.device)] -= values(logits.device)

    return subtract
