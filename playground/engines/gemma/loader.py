"""From a transformers checkpoint of DiffusionGemma to its engine."""

from typing import Any

from transformers import AutoModelForImageTextToText

from playground.engines.base import GEMMA, Engine, ModelInfo
from playground.engines.gemma.denoiser import GemmaDenoiser
from playground.engines.gemma.engine import GemmaEngine
from playground.engines.gemma.pictures import PictureReader
from playground.engines.gemma.static import StaticGemmaDenoiser, shares_its_weights
from playground.engines.masked.step_paths import StepPath, choose_step_path
from playground.engines.stock_loader import GEMMA_TYPE, StockLoader
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions


class GemmaLoader(StockLoader):
    _family = GEMMA

    def _auto_class(self, kind: str) -> Any:
        if (self._raw.get("text_config") or {}).get("use_bidirectional_attention") == "all":
            message = (
                f"{self.name} sets use_bidirectional_attention to 'all'; only a causal encoder runs here."
            )
            raise PlaygroundError(message, "model")
        return AutoModelForImageTextToText if kind == GEMMA_TYPE else None

    def _engine(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stops: tuple[int, ...]
    ) -> Engine[Any]:
        sees = PictureReader.suits(model.config, vocabulary)
        pictures = PictureReader(self._repository, model.config) if sees else None
        return gemma_engine(info, model, vocabulary, stops, pictures, self._options)


def gemma_engine(
    info: ModelInfo,
    model: Any,
    vocabulary: Vocabulary,
    stops: tuple[int, ...],
    pictures: PictureReader | None,
    options: LoadOptions,
) -> GemmaEngine:
    eager = GemmaDenoiser(model)
    path = (
        choose_step_path(model, options, eager, StaticGemmaDenoiser)
        if shares_its_weights(model)
        else StepPath(eager)
    )
    return GemmaEngine(path.noted_on(info), model, path.denoiser, vocabulary, stops, pictures)
