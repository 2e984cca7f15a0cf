"""DiffusionGemma's static step. Its encoder and decoder differ only in one scalar a layer, and in what each
position sees. Both are data here, so the same graphs read the prompt and denoise a block.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.devices.compiling import own_copy
from playground.engines.gemma.denoiser import GemmaDenoiser, Stretch
from playground.engines.masked.static.attention import pooled_attention
from playground.engines.masked.static.slots import Lease, Pool, empty_pool
from playground.engines.masked.static.step import LEASE, Placed, StaticStep, static_or_eager
from playground.engines.masked.static.trunk import Compiler, twin_of
from playground.sampling.denoiser import Query
from playground.sampling.upload import OnDevice, Upload

# For each token: its position, its slot, the first slot that it sees in a global layer and in a local one,
# the slot after the last that it sees, and whether the encoder computes it.
_INPUT_ROWS = 6


def shares_its_weights(model: Any) -> bool:
    """An adapter may set the encoder apart from the decoder."""
    encoder, decoder = (
        [
            id(getattr(part, "matrix", None) or getattr(part, "weight", None))
            for part in stack.layers.modules()
        ]
        for stack in (model.model.encoder.language_model, model.model.decoder)
    )
    return encoder == decoder


class GemmaTrunk:
    """From `inputs` and `embedded` to `hidden`, on the model's own weights."""

    def __init__(self, model: Any, slots: int, compiler: Compiler | None) -> None:
        decoder, encoder = model.model.decoder, model.model.encoder.language_model
        where: dict[str, Any] = {"dtype": model.dtype, "device": model.device}
        self._stack: Any = twin_of(decoder)
        self._inputs = torch.zeros(_INPUT_ROWS * slots, dtype=torch.long, device=model.device)
        self.embedded, self.hidden = torch.zeros(2, slots, decoder.norm.weight.shape[0], **where)
        self._scalars = [
            torch.cat([own.layer_scalar, other.layer_scalar])
            for own, other in zip(decoder.layers, encoder.layers, strict=True)
        ]
        self.pools = [empty_pool(slots, shape, **where) for shape in _slot_shapes(model)]
        layers: Any = self._stack.layers
        for layer in layers:
            layer.layer_scalar = torch.ones_like(layer.layer_scalar)
        self.bytes_held = slots * StaticGemmaDenoiser.bytes_a_slot(model)
        self._run_layer = compiler(own_copy(_run_layer)) if compiler else _run_layer

    def inputs(self, tokens: int) -> Tensor:
        return self._inputs[: _INPUT_ROWS * tokens].view(_INPUT_ROWS, tokens)

    def run(self, tokens: int, slots_in_sight: int) -> None:
        """No value reaches the host, so it can be recorded once and replayed."""
        stack, places, hidden = self._stack, self.inputs(tokens), self.embedded[None, :tokens].clone()
        angles = {kind: stack.rotary_emb(hidden, places[:1], kind) for kind in stack.unique_layer_types}
        for layer, pool, scalars in zip(stack.layers, self.pools, self._scalars, strict=True):
            own = angles[layer.self_attn.layer_type]
            for tensor in (hidden, places, *own):  # so that all buckets share one compilation
                torch._dynamo.maybe_mark_dynamic(tensor, 1)
            hidden = self._run_layer(layer, pool, scalars, hidden, own, places, slots_in_sight)
        self.hidden[:tokens] = stack.norm(hidden[0])


class StaticGemmaDenoiser(StaticStep, GemmaDenoiser):
    _trunk_class = GemmaTrunk

    @staticmethod
    def bytes_a_slot(model: Any) -> int:
        numbers = (
            sum(heads * size for heads, size in _slot_shapes(model)) + model.config.text_config.hidden_size
        )
        return int(2 * numbers * model.dtype.itemsize)

    def _read(self, query: Query) -> None:
        self._lease_for(query)
        super()._read(query)

    def _lease_for(self, query: Query) -> Lease | None:
        """A sequence moves in only before any of it has been read."""
        cache = query.cache
        assert cache is not None
        if not cache and (lease := self._slots.take(max(len(query.tokens), query.longest))):
            cache[LEASE] = lease
        return cache.get(LEASE)

    def _encode(self, stretch: Stretch, embedded: Tensor, upload: Upload) -> None:
        if LEASE not in stretch.cache:
            return super()._encode(stretch, embedded, upload)
        self._pass([stretch], upload.integers(self._lay_out([stretch], in_encoder=True)), embedded)
        return None

    def _denoise(self, queries: Sequence[Query], upload: Upload) -> list[Tensor]:
        leases = [(query.cache or {}).get(LEASE) for query in queries]
        static, eager = partial(self._denoise_placed, upload=upload), partial(super()._denoise, upload=upload)
        return static_or_eager(queries, leases, static, eager)

    def _denoise_placed(self, placed: Placed, upload: Upload) -> list[Tensor]:
        queries = [query for query, _ in placed]
        stretches = [self._block_of(query) for query in queries]
        inputs = upload.integers(self._lay_out(stretches, in_encoder=False))
        hidden = self._pass(stretches, inputs, self._embed_blocks(queries, upload))
        return list(hidden.clone().split([len(stretch) for stretch in stretches]))

    def _pass(self, stretches: Sequence[Stretch], inputs: OnDevice, embedded: Tensor) -> Tensor:
        count, sent = len(embedded), inputs(self._device)
        self._trunk.inputs(sent.shape[1]).copy_(sent)
        self._trunk.embedded[:count], self._trunk.embedded[count : sent.shape[1]] = embedded, 0
        self._replays.run(
            count, max(own.cache[LEASE].slots.start + len(own.query.tokens) for own in stretches)
        )
        hidden: Tensor = self._trunk.hidden[:count]
        return hidden

    def _lay_out(self, stretches: Sequence[Stretch], in_encoder: bool) -> NDArray[np.int64]:
        parts = []
        for stretch in stretches:
            (position, first, end), base = stretch.places, stretch.cache[LEASE].slots.start
            rows = position, base + position, base, base + first.clip(0), base + end, int(in_encoder)
            parts.append(np.stack(np.broadcast_arrays(*rows)))
        inputs = np.concatenate(parts, axis=1)
        # Padding sees nothing, and writes to slot 0.
        return np.pad(inputs, ((0, 0), (0, self._replays.padded(inputs.shape[1]) - inputs.shape[1])))


def _run_layer(
    layer: Any, pool: Pool, scalars: Tensor, hidden: Tensor, angles: Any, places: Tensor,
    in_sight: int,
) -> Tensor:  # fmt: skip
    _, slot, first, first_in_reach, end, in_encoder = places
    seen = torch.stack([slot, first_in_reach if layer.self_attn.is_sliding else first, end])
    output: Tensor = type(layer).forward(
        layer, hidden, position_embeddings=angles, attend=partial(_attend, pool, seen, in_sight)
    )
    return output * scalars[in_encoder][:, None]


def _attend(
    pool: Pool, seen: Tensor, in_sight: int, module: Any,
    query: Tensor, key: Tensor, value: Tensor, scaling: float, reach: int | None,
) -> Tensor:  # fmt: skip
    """`seen` allows for the reach already."""
    return pooled_attention(pool, seen, in_sight, module, query, key, value, scaling, None)


def _slot_shapes(model: Any) -> list[tuple[int, int]]:
    attentions = (layer.self_attn for layer in model.model.decoder.layers)
    return [(own.k_proj.out_features // own.head_dim, own.head_dim) for own in attentions]
