"""A real engine and tokenizer around a denoiser that wants to write one given text."""

import copy

import torch

from tests.support.oracle import tiny


class ScriptedDenoiser:
    can_cache = False

    def __init__(self, tokens, backwards):
        self.tokens, self.backwards, self.queries = tokens, backwards, []

    def predict(self, queries):
        self.queries += queries
        return [self._logits(query) for query in queries]

    def _logits(self, query):
        offset = len(query.tokens) - len(self.tokens)
        logits = torch.zeros(len(query.rows), 320)
        for index, row in enumerate(query.rows):
            position = row - offset
            logits[index, self.tokens[position]] = 8 + (position if self.backwards else -position) / 100
        return logits


def scripted(text, folder="a2d-qwen3-mdlm", backwards=False):
    """The engine and the length of its text. `backwards` makes it surest of the last positions."""
    engine = copy.copy(tiny(folder))
    tokens = engine._vocabulary.encode(text)
    engine._denoiser = ScriptedDenoiser(tokens, backwards)
    return engine, len(tokens)
