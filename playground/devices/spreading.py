"""Divides a model among cards, or finds that it cannot. Accelerate would put the rest on the disk."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from torch import Tensor, nn


@dataclass
class Part:
    """Modules that must share a card: a block, or layers with tied weights."""

    paths: list[str]
    size: int


def parts_of(model: nn.Module, total: int, size_of: Callable[[nn.Module], int]) -> list[Part]:
    """In the order of computing. Their sizes add up to `total`."""
    blocks = set(getattr(model, "_no_split_modules", None) or ())
    head = getattr(model, "get_output_embeddings", lambda: None)()
    parts: list[Part] = []
    owners: dict[int, Part] = {}
    with_head = None
    for path, piece in _pieces(model, "", blocks):
        weights = [piece] if isinstance(piece, Tensor) else list(piece.parameters())
        part = next((owners[id(weight)] for weight in weights if id(weight) in owners), None)
        if part is None:
            parts.append(part := Part([], 0))
        part.paths.append(path)
        unshared = sum(weight.numel() for weight in weights if id(weight) not in owners)
        size = piece.nbytes if isinstance(piece, Tensor) else size_of(piece)
        part.size += size * unshared // max(sum(weight.numel() for weight in weights), 1)
        owners |= {id(weight): part for weight in weights}
        if isinstance(piece, nn.Module) and any(layer is head for layer in piece.modules()):
            with_head = part
    # The output layer is held by rules of its own, which apply only within the whole model.
    (with_head or parts[-1]).size += total - sum(part.size for part in parts)
    return parts


def spread(parts: list[Part], room: Mapping[int, int]) -> dict[str, int] | None:
    """A card for each path. Cards fill alike where they can, since each needs room for its layers' caches."""
    share = sum(part.size for part in parts) / max(sum(room.values()), 1)
    largest = max(part.size for part in parts)
    even = {card: min(size, int(size * share) + largest) for card, size in room.items()}
    return _fill(parts, even) or _fill(parts, room)


def _fill(parts: list[Part], room: Mapping[int, int]) -> dict[str, int] | None:
    left = dict(room)
    places: dict[str, int] = {}
    for part in parts:
        while left and part.size > left[min(left)]:
            del left[min(left)]
        if not left:
            return None
        left[min(left)] -= part.size
        places |= dict.fromkeys(part.paths, min(left))
    return places


def _pieces(module: nn.Module, path: str, blocks: set[str]) -> Iterator[tuple[str, nn.Module | Tensor]]:
    if type(module).__name__ in blocks or not any(
        type(inner).__name__ in blocks for inner in module.modules()
    ):
        yield path, module
        return
    prefix = f"{path}." if path else ""
    for name, tensor in chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False)):
        yield prefix + name, tensor
    for name, child in module.named_children():
        yield from _pieces(child, prefix + name, blocks)
