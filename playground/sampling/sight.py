"""What the model sees in each pass of a run, and what it need not compute again."""

from collections.abc import Mapping

from playground.sampling.blocks import Block
from playground.sampling.canvas import Canvas, Layout, Writes
from playground.sampling.denoiser import Cache, Query
from playground.sampling.traits import SamplerTraits
from playground.sampling.upload import Upload
from playground.settings.text import TextSettings


class Sight:
    def __init__(self, layout: Layout, canvas: Canvas, settings: TextSettings, traits: SamplerTraits) -> None:
        self._layout, self._canvas, self._settings, self._traits = layout, canvas, settings, traits
        self.passes_a_step = 2 if settings.cfg_scale > 0 else 1
        self._caches: list[Cache] = [{} for _ in range(self.passes_a_step)]
        self._exactly_cached = 0  # how much of the sequence a block-causal model need not compute again

    @property
    def positions_beyond(self) -> int:
        """How far past the canvas's end the model looks."""
        lookahead = self._settings.lookahead
        return len(self._canvas.tokens) - self._canvas.length + (0 if lookahead == "off" else lookahead)

    def queries(
        self, block: Block, positions: list[int], upload: Upload, forced: Mapping[int, int]
    ) -> list[Query]:
        """The sequence as it stands and, under guidance, again with all that was given masked."""
        layout, canvas, traits, offset = self._layout, self._canvas, self._traits, self._layout.offset
        shown = [forced.get(p, token) for p, token in enumerate(canvas.tokens)] if forced else canvas.tokens
        views = [(layout.prompt, shown)]
        if self._settings.cfg_scale > 0:
            pairs = zip(shown, canvas.given, strict=True)
            unguided = [token if given is None else canvas.mask for token, given in pairs]
            views.append(([canvas.mask] * len(layout.prompt), unguided))
        sequences = [[*layout.opening, *prompt, *self._visible(c, block, positions)] for prompt, c in views]

        # Opening and verifying predict each token from the text before it.
        shift = traits.shifted or block.stage != "denoise"
        rows = [max(offset + position - shift, 0) for position in positions]
        window = self._window(block, len(sequences[0]), rows[0])
        block_length, last_block = None, 0
        if traits.block_causal:
            block_length = 1 if traits.causal_prefix else self._settings.block_length
            last_block = len(sequences[0]) if block.stage == "verify" else offset + block.span.start
        longest = offset + canvas.length + self.positions_beyond + len(layout.closing)
        caches = [cache if block.cached else None for cache in self._caches]
        return [
            Query(tokens, rows, window, cache, block_length, last_block, longest, upload, reuse=reuse)
            for tokens, cache, reuse in zip(sequences, caches, (layout.reuse, None), strict=False)
        ]

    def note_pass(self, block: Block, positions: list[int], writes: Writes) -> None:
        """The model has answered the queries for these positions, and the step makes these writes."""
        unchanged = min([positions[-1], *writes]) if block.stage == "verify" else block.span.start
        self._exactly_cached = self._layout.offset + unchanged

    def forget(self) -> None:
        self._exactly_cached = 0
        for cache in self._caches:
            cache.clear()

    def _visible(self, tokens: list[int], block: Block, positions: list[int]) -> list[int]:
        """All that follows the prompt."""
        if block.stage != "denoise":
            return tokens[: positions[-1]]
        lookahead = 0 if self._traits.block_causal else self._settings.lookahead
        stop = len(tokens) if lookahead == "off" else block.span.stop + lookahead
        return [*tokens[:stop], *[self._canvas.mask] * (stop - len(tokens)), *self._layout.closing]

    def _window(self, block: Block, length: int, first_row: int) -> range:
        start, stop = self._layout.offset + block.span.start, self._layout.offset + block.span.stop
        if self._traits.block_causal:
            return range(min(self._exactly_cached, start, first_row), length)
        if not block.cached or block.steps_taken == 0:
            return range(length)
        return range(start, stop if self._settings.cache == "dual" else length)
