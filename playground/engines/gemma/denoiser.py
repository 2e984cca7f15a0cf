"""DiffusionGemma's stock layers as a denoiser.

Its encoder reads finished text into a cache, a part at a time. Its decoder computes the blocks of all runs in
one pass, each after its own cache. The two share their weights.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from threading import RLock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from playground.devices.hardware import return_freed_memory
from playground.engines.masked.attention import PACKED, attend_in_groups
from playground.engines.text.prefixes import Layer, Marks, Snapshot
from playground.errors import engine_closed
from playground.sampling.denoiser import Cache, Query
from playground.sampling.tempering import soft_capped
from playground.sampling.upload import Upload

READ_AT_ONCE = 512  # tokens
READ = "read"  # in a cache: how many tokens the encoder has read
_SPARE = 256  # positions that a local layer keeps beyond its reach, so that a later prompt may differ in them
_PICTURE_INPUTS = ("pixel_values", "image_position_ids")


@dataclass(frozen=True)
class Stretch:
    """Neighbouring positions of one sequence, on their way through the layers."""

    query: Query
    # (3, positions): each position, the first that it sees in a local layer, and the one after the last
    places: NDArray[np.int64]

    @property
    def cache(self) -> Cache:
        assert self.query.cache is not None
        return self.query.cache

    def __len__(self) -> int:
        return int(self.places.shape[1])


class GemmaDenoiser:
    can_cache = True
    cache_bytes = 0  # set aside for caches before any run

    def __init__(self, model: Any) -> None:
        model.set_attn_implementation({"text_config": PACKED})
        self._model = model
        self._config, self._device = model.config.text_config, model.model.decoder.embed_tokens.weight.device
        self._one_pass_at_a_time = RLock()

    def predict(self, queries: Sequence[Query]) -> Iterator[Tensor]:
        """A block's logits take 268 MB, so each run's are made only when they are asked for."""
        with self._one_pass_at_a_time:
            model, upload = self._open_model(), queries[0].upload
            for query in queries:
                self._read(query)
            rows = [upload.integers([row - query.last_block for row in query.rows]) for query in queries]
            blocks = self._denoise(queries, upload)
        wanted = zip(queries, blocks, rows, strict=True)
        return (_logits(model, block[own(block.device)], query.uncapped) for query, block, own in wanted)

    def expected_embeddings(self, probabilities: Tensor) -> Tensor:
        table = self._open_model().model.decoder.embed_tokens
        mean = probabilities.to(self._device, table.weight.dtype) @ table.weight
        scaled: Tensor = mean * table.embed_scale.to(mean.dtype)
        return scaled

    def marks(self, query: Query) -> Marks:
        """All pictures have the same tokens, so each is marked by a digest of its pixels."""
        marks = np.array(query.tokens[: query.last_block], dtype=np.int64)
        for number, span in enumerate(_picture_spans(query.pictures)):
            inputs = (query.pictures[name][number].float().numpy().tobytes() for name in _PICTURE_INPUTS)
            marks[span.start : span.stop] = -int.from_bytes(blake2b(b"".join(inputs), digest_size=7).digest())
        return marks

    def snapshot(self, query: Query) -> Snapshot:
        assert query.cache
        layers = [query.cache[layer] for layer in range(self._config.num_hidden_layers)]
        is_whole = all(keys.shape[2] == query.last_block for keys, _ in layers)
        return Snapshot(layers, 0 if is_whole else query.last_block - _SPARE)

    def restore(self, query: Query, layers: Iterable[Layer], length: int) -> Query:
        assert query.cache is not None
        restored: Cache = {}
        for number, (keys, values) in enumerate(layers):
            is_local = self._config.layer_types[number] == "sliding_attention"
            kept = _last(self._config.sliding_window - 1 + _SPARE if is_local else None)
            restored[number] = keys[:, :, kept].contiguous(), values[:, :, kept].contiguous()
        query.cache.update(restored)
        return self._resumed_at(query, length)

    def close(self) -> None:
        self._model = None
        return_freed_memory()

    def _resumed_at(self, query: Query, length: int) -> Query:
        assert query.cache is not None
        query.cache[READ] = length
        return query

    def _open_model(self) -> Any:
        if self._model is None:
            raise engine_closed()
        return self._model

    def _read(self, query: Query) -> None:
        """Bring the cache up to the block's start. A picture is never cut, as its tokens see each other."""
        cache, encoder, pictures = query.cache, self._model.model.encoder, _picture_spans(query.pictures)
        assert cache is not None
        while (start := cache.get(READ, 0)) < query.last_block:
            stop = min(start + READ_AT_ONCE, query.last_block)
            stop = next((span.stop for span in pictures if stop in span[1:]), stop)
            upload, position = Upload(), np.arange(start, stop)
            tokens, shown = upload.integers(query.tokens[start:stop]), []
            places = np.stack([position, position - self._config.sliding_window + 1, position + 1])
            for number, span in enumerate(pictures):
                if start <= span.start < stop:
                    shown.append((number, own := slice(span.start - start, span.stop - start)))
                    if self._config.use_bidirectional_attention == "vision":
                        places[1, own], places[2, own] = np.minimum(places[1, own], span.start), span.stop
            embedded = encoder.language_model.embed_tokens(tokens(self._device))
            for number, own in shown:
                inputs = (query.pictures[name][number : number + 1] for name in _PICTURE_INPUTS)
                embedded[own] = encoder.get_image_features(
                    *(t.to(self._device) for t in inputs)
                ).pooler_output
            self._encode(Stretch(query, places), embedded, upload)
            cache[READ] = stop

    def _denoise(self, queries: Sequence[Query], upload: Upload) -> list[Tensor]:
        """The last hidden states of each query's block."""
        stretches = [self._block_of(query) for query in queries]
        positions = upload.integers(np.concatenate([stretch.places[0] for stretch in stretches]))
        decoder, hidden = self._model.model.decoder, self._embed_blocks(queries, upload)
        attend = partial(_attend_to_blocks, stretches)
        normed: Tensor = decoder.norm(_through(decoder, hidden, positions(self._device), attend))
        return list(normed.split([len(stretch) for stretch in stretches]))

    def _encode(self, stretch: Stretch, embedded: Tensor, upload: Upload) -> None:
        grown: Cache = {}  # kept apart until the pass is whole, so that one that fails can be repeated
        places = upload.integers(stretch.places)(self._device)
        attend = partial(_attend_causally, stretch, places, grown)
        _through(self._model.model.encoder.language_model, embedded, places[0], attend)
        stretch.cache.update(grown)

    def _block_of(self, query: Query) -> Stretch:
        first, position = (
            query.last_block - self._config.sliding_window + 1,
            np.arange(query.last_block, len(query.tokens)),
        )
        return Stretch(query, np.stack(np.broadcast_arrays(position, first, len(query.tokens))))

    def _embed_blocks(self, queries: Sequence[Query], upload: Upload) -> Tensor:
        decoder = self._model.model.decoder
        tokens = upload.integers([token for query in queries for token in query.tokens[query.last_block :]])
        certain = [
            upload.integers(query.conditioning.certain if query.conditioning else []) for query in queries
        ]
        embedded = decoder.embed_tokens(tokens(self._device))
        parts = zip(
            queries,
            certain,
            embedded.split([len(query.tokens) - query.last_block for query in queries]),
            strict=True,
        )
        expected = [
            own.where(sure(self._device)[:, None] > 0, query.conditioning.expected)
            if query.conditioning
            else torch.zeros_like(own)
            for query, sure, own in parts
        ]
        conditioned: Tensor = decoder.self_conditioning(embedded, torch.cat(expected))
        return conditioned


def _picture_spans(pictures: Mapping[str, Tensor]) -> list[range]:
    marks = pictures["mm_token_type_ids"][0].tolist() if pictures else []
    edges = np.flatnonzero(np.diff([0, *marks, 0])).tolist()
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _through(stack: Any, hidden: Tensor, positions: Tensor, attend: Any) -> Tensor:
    hidden, kinds = hidden[None], stack.unique_layer_types
    angles = {kind: stack.rotary_emb(hidden, positions[None], kind) for kind in kinds}
    for layer in stack.layers:
        hidden = layer(hidden, position_embeddings=angles[layer.self_attn.layer_type], attend=attend)
    return hidden[0]


def _last(count: int | None) -> slice:
    return slice(count and -count, None)


def _after_cache(cache: Cache, module: Any, key: Tensor, value: Tensor, most: int | None = None) -> Layer:
    """With the last `most` positions of the cache, or all."""
    if module.layer_idx not in cache:
        return key, value
    keys, values = (held[:, :, _last(most)] for held in cache[module.layer_idx])
    return torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)


def _attend_causally(
    stretch: Stretch, places: Tensor, grown: Cache, module: Any,
    query: Tensor, key: Tensor, value: Tensor, scaling: float, reach: int | None,
) -> Tensor:  # fmt: skip
    keys, values = _after_cache(stretch.cache, module, key, value)
    kept = _last(reach and reach - 1 + _SPARE)
    grown[module.layer_idx] = keys[:, :, kept], values[:, :, kept]
    in_sight = _last(reach and reach - 1 + len(stretch))
    keys, values = keys[:, :, in_sight], values[:, :, in_sight]
    stop, (_, first, end) = int(stretch.places[0, -1]) + 1, places.to(query.device)[:, :, None]
    seen = torch.arange(stop - keys.shape[2], stop, device=query.device)
    mask = (seen < end) & (seen >= first) if reach else seen < end
    return attend_in_groups(query, keys, values, mask, scaling).transpose(1, 2)


def _attend_to_blocks(
    stretches: Sequence[Stretch], module: nn.Module,
    query: Tensor, key: Tensor, value: Tensor, scaling: float, reach: int | None,
) -> Tensor:  # fmt: skip
    parts = (tensor.split([len(stretch) for stretch in stretches], dim=2) for tensor in (query, key, value))
    in_sight = reach and reach - 1
    attended = [
        attend_in_groups(asking, *_after_cache(stretch.cache, module, keys, values, in_sight), None, scaling)
        for stretch, asking, keys, values in zip(stretches, *parts, strict=True)
    ]
    return torch.cat(attended, dim=2).transpose(1, 2)


def _logits(model: Any, hidden: Tensor, uncapped: bool) -> Tensor:
    logits: Tensor = model.lm_head(hidden)
    return logits if uncapped else soft_capped(logits, model.final_logit_softcapping)
