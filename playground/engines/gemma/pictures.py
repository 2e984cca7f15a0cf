"""Pictures in a prompt, prepared as transformers' processor prepares them."""

from dataclasses import replace
from typing import Any

import torch
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil

from playground.engines.text.messages import pictures_in
from playground.engines.text.prompts import EncodedPrompt
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.models.repository import Repository
from playground.models.tokenizers import PROCESSOR_FILES


class PictureReader:
    """The whole processor would need torchvision, for videos. This uses its part for pictures."""

    def __init__(self, repository: Repository, config: Any) -> None:
        self._config, vision = config, config.vision_config
        sizes = {"patch_size": vision.patch_size, "pooling_kernel_size": vision.pooling_kernel_size}
        if not any(map(repository.holds, PROCESSOR_FILES)):
            self._processor = Gemma4ImageProcessorPil(**sizes)
            return
        try:
            self._processor = Gemma4ImageProcessorPil.from_pretrained(repository.folder)
        except (OSError, ValueError, TypeError) as error:
            raise repository.damaged("The processor's config", str(error)) from error

    @staticmethod
    def suits(config: Any, vocabulary: Vocabulary) -> bool:
        placeholder = vocabulary.spell(config.image_token_id) if config.vision_config else ""
        return bool(placeholder) and vocabulary.template.places_pictures(placeholder)

    def expand(self, prompt: EncodedPrompt) -> EncodedPrompt:
        """The template leaves one token for each picture, which becomes as many as the picture takes."""
        pictures, config = pictures_in(prompt.messages), self._config
        if not pictures:
            return prompt
        if prompt.tokens.count(config.image_token_id) != len(pictures):
            cause = "A text spells the token for a picture, or the template has left a picture out"
            raise PlaygroundError(f"{cause}. Put pictures in the user's messages.", "messages")
        inputs = dict(self._processor(pictures, return_tensors="pt"))
        counts = iter(inputs.pop("num_soft_tokens_per_image"))
        tokens: list[int] = []
        for token in prompt.tokens:
            is_picture = token == config.image_token_id
            tokens += (
                [config.boi_token_id, *[token] * int(next(counts)), config.eoi_token_id]
                if is_picture
                else [token]
            )
        kinds = torch.tensor([[int(token == config.image_token_id) for token in tokens]])
        return replace(prompt, tokens=tokens, model_inputs=inputs | {"mm_token_type_ids": kinds})
