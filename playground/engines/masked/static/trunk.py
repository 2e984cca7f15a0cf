"""A model's layers as a function from fixed buffers to a fixed buffer."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from playground.devices.compiling import own_copy
from playground.engines.masked.static.attention import pooled_attention
from playground.engines.masked.static.projections import join_projections
from playground.engines.masked.static.slots import Pool, empty_pool
from playground.quantization.layers import convertible
from playground.quantization.matrices import Matrix
from playground.quantization.weight_only import StackedExperts, WholeExperts

Compiler = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]

INPUT_ROWS = 5  # for each token: its id, position and slot, and the stretch of slots that it sees


def bytes_a_slot(model: PreTrainedModel) -> int:
    heads, size = _slot_shape(model)
    return int(2 * model.config.num_hidden_layers * heads * size * model.dtype.itemsize)


class Trunk:
    """It runs the stock layers, on the model's own weights. The model itself is left as it was."""

    def __init__(self, model: PreTrainedModel, slots: int, compiler: Compiler | None) -> None:
        self._stock = twin_of(model.base_model)
        where: dict[str, Any] = {"dtype": model.dtype, "device": model.device}
        self._inputs = torch.zeros(INPUT_ROWS * slots, dtype=torch.long, device=model.device)
        self.hidden = torch.zeros(slots, model.config.hidden_size, **where)
        self.bytes_held = slots * bytes_a_slot(model) + self.hidden.nbytes
        compiled = compiler(own_copy(_run_layer)) if compiler else _run_layer
        self.pools: list[Pool] = []
        for layer in self._stock.get_submodule("layers").children():
            self.pools.append(pool := empty_pool(slots, _slot_shape(model), **where))
            layer.forward = partial(_enter_layer, compiled, layer, pool)

    def inputs(self, tokens: int) -> Tensor:
        return self._inputs[: INPUT_ROWS * tokens].view(INPUT_ROWS, tokens)

    def run(self, tokens: int, slots_in_sight: int) -> None:
        """From `inputs` to `hidden`. No value reaches the host, so it can be recorded once and replayed."""
        inputs = self.inputs(tokens)
        output = self._stock(
            input_ids=inputs[:1], position_ids=inputs[1:2], places=inputs[1:], in_sight=slots_in_sight
        )
        self.hidden[:tokens] = output.last_hidden_state[0]


def _enter_layer(
    run: Callable[..., Tensor],
    layer: nn.Module,
    pool: Pool,
    hidden: Tensor,
    *,
    position_embeddings: tuple[Tensor, Tensor],
    places: Tensor,
    in_sight: int,
    **_: Any,
) -> Tensor:
    """All layers and all buckets then share one compilation."""
    for tensor in (hidden, places, *position_embeddings):
        torch._dynamo.maybe_mark_dynamic(tensor, 1)
    return run(layer, pool, hidden, position_embeddings, places, in_sight)


def _run_layer(
    layer: nn.Module, pool: Pool, hidden: Tensor, angles: Any, places: Tensor, in_sight: int
) -> Tensor:
    """`places` are the inputs without the ids. Some layers scale their queries by position."""
    attend = partial(pooled_attention, pool, places[1:], in_sight)
    output: Tensor = type(layer).forward(
        layer, hidden, position_embeddings=angles, position_ids=places[:1], attend=attend
    )
    return output


def twin_of(stock: nn.Module) -> nn.Module:
    matrices = (module for module in stock.modules() if isinstance(module, Matrix))
    twin = deepcopy(stock, {id(part): part for part in chain(stock.parameters(), stock.buffers(), matrices)})
    for path, layer, names in list(convertible(twin)):
        if not isinstance(layer, nn.Linear):  # the stock experts wait for the host on most cards
            twin.set_submodule(path, StackedExperts(layer, *(WholeExperts(getattr(layer, n)) for n in names)))
    join_projections(twin)
    return twin


def _slot_shape(model: PreTrainedModel) -> tuple[int, int]:
    config = model.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return getattr(config, "num_key_value_heads", config.num_attention_heads), size
