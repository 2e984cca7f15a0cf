"""Has a pipeline encode what it cannot by itself: weighted words, long prompts, and blends of two prompts.

Each family builds its embeddings in its own way. So the pipeline keeps that job, and is given a placeholder
for each text. For the while, its tokenizers and text encoders are ones that know what those stand for.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from string import ascii_lowercase
from typing import Any, NamedTuple

import torch
from torch import Tensor

from playground.engines.images.prompt_marks import WeightedText, weighted

MOST_CHUNKS = 8
_STATES = ("last_hidden_state", "hidden_states")  # these have a vector for each token
_POOLED = ("pooler_output", "text_embeds")
_WORD_END = "</w>"


class Wording(NamedTuple):
    """A prompt, and how far each picture moves from it towards another."""

    text: str
    other: str = ""
    shares: tuple[float, ...] = (0.0,)  # one, unless the pictures differ


class _Tokens(NamedTuple):
    ids: list[int]
    weights: list[float]


def reads_in_chunks(pipeline: Any) -> bool:
    """A U-Net attends to any number of CLIP's windows. Later models have an encoder for long prompts."""
    tokenizers = _tokenizers(pipeline).values()
    return hasattr(pipeline, "unet") and all("CLIP" in type(one).__name__ for one in tokenizers)


def chunks_of(tokenizer: Any, text: WeightedText) -> list[_Tokens]:
    """Each fits one window, between its start and end tokens. They are cut between words where possible."""
    ids, weights = _tokens(tokenizer, text, add_special_tokens=False)
    pieces, room = tokenizer.convert_ids_to_tokens(ids), tokenizer.model_max_length - 2
    chunks, start = [], 0
    while start < len(ids):
        end = min(start + room, len(ids))
        end = next(
            (at for at in range(end, start + room // 2, -1) if pieces[at - 1].endswith(_WORD_END)), end
        )
        chunks.append(_Tokens(ids[start:end], weights[start:end]))
        start = end
    return chunks


class PromptEncoding:
    """`arguments` go into the pipeline's call, and `parts` take the place of its own while it encodes."""

    def __init__(self, pipeline: Any, wordings: Mapping[str, Wording]) -> None:
        """`wordings` are by the name of the argument. A plain, short prompt is left to the pipeline."""
        self.parts: dict[str, Any] = {}
        self.arguments: dict[str, Any] = {name: weighted(one.text).text for name, one in wordings.items()}
        self.rows = max(len(wording.shares) for wording in wordings.values()) if wordings else 1
        texts = [weighted(text) for one in wordings.values() for text in (one.text, one.other)]
        tokenizers, chunks = _tokenizers(pipeline), 0
        if reads_in_chunks(pipeline):
            counts = (len(chunks_of(one, text)) for one in tokenizers.values() for text in texts)
            chunks = min(max([1, *counts]), MOST_CHUNKS)
        blends = any(any(wording.shares) for wording in wordings.values())
        self.is_needed = chunks > 1 or blends or not all(text.is_plain for text in texts)
        self._readers: list[_Reader] = []
        if not self.is_needed:
            return
        meanings: dict[str, tuple[Wording, int]] = {}
        for name, wording in wordings.items():
            # Of letters alone, since some pipelines clean a prompt first.
            placeholders = [f"zz{name[0]}{ascii_lowercase[row]}placeholderzz" for row in range(self.rows)]
            meanings |= {placeholder: (wording, row) for row, placeholder in enumerate(placeholders)}
            self.arguments[name] = placeholders if self.rows > 1 else placeholders[0]
        for name, tokenizer in tokenizers.items():
            own = name.replace("tokenizer", "text_encoder")
            if (encoder := getattr(pipeline, own, None)) is not None:
                self._readers.append(reader := _Reader(tokenizer, meanings, chunks))
                self.parts[name], self.parts[own] = reader, copy(encoder)
                self.parts[own].forward = partial(reader.encode, encoder)

    @property
    def took_effect(self) -> bool:
        return not self.is_needed or any(reader.has_encoded for reader in self._readers)


class _Reader:
    """A tokenizer that remembers the wording which it was last given, and encodes that."""

    def __init__(self, tokenizer: Any, meanings: Mapping[str, tuple[Wording, int]], chunks: int) -> None:
        self._tokenizer, self._meanings, self._chunks = tokenizer, meanings, chunks
        self._wording = Wording("")
        self._around = "", ""  # the pipeline's template, before and after the prompt
        self._is_placeholder = self.has_encoded = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __call__(self, text: str | list[str], **options: Any) -> Any:
        filled = self._filled(text) if isinstance(text, str) else [self._filled(one) for one in text]
        if self._chunks:  # a negative prompt is asked for at the length of the prompt's embedding
            options |= {"padding": "max_length", "max_length": self.model_max_length, "truncation": True}
        return self._tokenizer(filled, **options)

    def _filled(self, text: str) -> str:
        placeholder = next((one for one in self._meanings if one in text), None)
        self._is_placeholder = placeholder is not None
        if placeholder is None:
            self._wording, self._around = Wording(text), ("", "")
            return text
        self._wording, row = self._meanings[placeholder]
        before, _, after = text.partition(placeholder)
        self._around, share = (before, after), self._wording.shares[row % len(self._wording.shares)]
        texts = [self._wording.text] * (share < 1) + [self._wording.other] * (share > 0)
        # Some pipelines keep only the positions that the text fills, and a blend needs those of both.
        filled = [self._in_template(one).text for one in texts]
        return max(filled, key=lambda one: len(self._tokenizer(one, verbose=False).input_ids))

    def encode(self, encoder: Any, input_ids: Tensor, attention_mask: Any = None, **options: Any) -> Any:
        self.has_encoded |= self._is_placeholder
        wording, rows = self._wording, len(input_ids)

        def run(ids: Sequence[list[int]], masks: Sequence[list[int]] | None = None) -> Any:
            mask = input_ids.new_tensor(masks) if masks and attention_mask is not None else None
            return encoder(input_ids=input_ids.new_tensor(ids), attention_mask=mask, **options)

        texts = [wording.text, wording.other] if any(wording.shares) else [wording.text]
        windows = [
            one for text in texts for one in self._windows(self._in_template(text), input_ids.shape[1])
        ]
        output = run([ids for ids, _, _ in windows], [mask for _, mask, _ in windows])
        weights = torch.tensor([weights for _, _, weights in windows])[..., None]
        # As ComfyUI does it: a word's vector moves away from that of an empty prompt, or towards it.
        empty = run([self._window(weighted(""), input_ids.shape[1])[0]]) if (weights != 1).any() else None
        shares = torch.tensor(wording.shares).expand(rows)

        def blended(vectors: Tensor) -> Tensor:
            return torch.lerp(
                vectors[:1], vectors[-1:], shares.to(vectors).view(-1, *[1] * (vectors.ndim - 1))
            )

        def states(own: Tensor, unweighted: Tensor | None) -> Tensor:
            own = own if unweighted is None else torch.lerp(unweighted, own, weights.to(own))
            return blended(own.reshape(len(texts), -1, own.shape[-1]))

        for name in output.keys() & set(_POOLED):  # those of each text's first window
            output[name] = blended(output[name][:: max(self._chunks, 1)])
        for name in output.keys() & set(_STATES):
            if isinstance(output[name], Tensor):
                output[name] = states(output[name], empty and empty[name])
            else:
                output[name] = tuple(
                    states(one, empty and empty[name][i]) for i, one in enumerate(output[name])
                )
        return output

    def _in_template(self, prompt: str) -> WeightedText:
        (before, after), own = self._around, weighted(prompt)
        return WeightedText(
            before + own.text + after, (1.0,) * len(before) + own.weights + (1.0,) * len(after)
        )

    def _windows(self, text: WeightedText, length: int) -> list[tuple[list[int], list[int], list[float]]]:
        """The ids, the attention mask and the weights of each pass of the encoder."""
        if self._chunks <= 1:
            return [self._window(text, length)]
        chunks = [*chunks_of(self._tokenizer, text), *[_Tokens([], [])] * self._chunks][: self._chunks]
        windows = []
        for ids, weights in chunks:
            spare = length - len(ids) - 2
            padded = [self.bos_token_id, *ids, self.eos_token_id, *[self.pad_token_id] * spare]
            windows.append(
                (padded, [1] * (length - spare) + [0] * spare, [1.0, *weights, *[1.0] * (spare + 1)])
            )
        return windows

    def _window(self, text: WeightedText, length: int) -> tuple[list[int], list[int], list[float]]:
        options = {"padding": "max_length", "max_length": length, "truncation": True}
        ids, weights = _tokens(self._tokenizer, text, **options)
        return ids, self._tokenizer(text.text, **options).attention_mask, weights


def _tokens(tokenizer: Any, text: WeightedText, **options: Any) -> _Tokens:
    """A token has the weight of its last character, since its first may be the space before a bracket."""
    found = tokenizer(text.text, return_offsets_mapping=True, verbose=False, **options)
    weights = [text.weights[end - 1] if end > start else 1.0 for start, end in found.offset_mapping]
    return _Tokens(found.input_ids, weights)


def _tokenizers(pipeline: Any) -> dict[str, Any]:
    parts = pipeline.components.items()
    return {name: part for name, part in parts if name.startswith("tokenizer") and part is not None}
