"""Any text model here as a model of lm-evaluation-harness. It needs the extra `harness`.

`python -m playground.lab.harness` is the harness's own command, with `--model playground` known to it.
"""

from contextlib import closing
from functools import partial
from os import PathLike
from typing import Any

import lm_eval.models  # noqa: F401 (the harness lists its own models only while its registry is empty)
import torch
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tqdm import tqdm

from playground.engines.base import OWN_PROGRAM, Engine, Prompt, Request
from playground.engines.batch import run_together
from playground.engines.text.engine import TextEngine
from playground.errors import PlaygroundError
from playground.loading import load
from playground.sampling.plugins import load_plugins
from playground.settings.description import whole_number
from playground.settings.loading import LoadOptions

_LONGEST_WINDOW = 1024  # tokens of a document that are scored together


@register_model("playground")
class PlaygroundLM(LM):  # type: ignore[misc]
    def __init__(
        self,
        pretrained: str | PathLike[str] | Engine[Any],
        samples: int = 128,
        batch_size: int | str = "auto",
        max_batch_size: int | None = None,
        plugin: str | None = None,
        trust_remote_code: bool = False,
        **settings: Any,
    ) -> None:
        """`pretrained` is a model's name or an engine, and `samples` is as in `engine.score`.

        `settings` are the options of `load` and any text setting. Those win over a task's own.
        The harness passes `trust_remote_code` to every model when its data sets need it. It has no meaning
        for a checkpoint here, whose code is never run.
        """
        super().__init__()
        load_plugins([plugin] if plugin else [])
        holding = {name: settings.pop(name) for name in LoadOptions.model_fields if name in settings}
        if holding.get("device") == "cuda:0" and not torch.cuda.is_available():
            del holding["device"]  # the harness's command asks for it by default
        self._settings, self._samples = Request(settings=settings).settings, samples
        engine = pretrained if isinstance(pretrained, Engine) else load(pretrained, **holding)
        if not isinstance(engine, TextEngine):
            raise PlaygroundError(f"The harness cannot run {engine.info.name}. Name a text model.", "model")
        self.engine: TextEngine[Any] = engine
        asked = max_batch_size or engine.max_batch if str(batch_size).startswith("auto") else int(batch_size)
        self._batch = min(whole_number(asked, "batch_size", 1, 2**20), engine.max_batch)
        self._templated = False

    @property
    def tokenizer_name(self) -> str:
        return self.engine.info.name.replace("/", "__")

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        if not self.engine.info.chats:
            raise PlaygroundError(f"{self.engine.info.name} has no chat template. Leave that option out.")
        self._templated = True
        if add_generation_prompt:
            return self.engine.vocabulary.render_chat(chat_history)
        return self.engine.vocabulary.render_chat(chat_history[:-1]) + chat_history[-1]["content"]

    def generate_until(self, requests: list[Any]) -> list[str]:
        beginnings = (partial(self._begin, *request.args) for request in requests)
        texts = []
        with closing(run_together(self.engine, beginnings, self._batch)) as members:
            for request, member in zip(tqdm(requests, "Generating"), members, strict=True):
                if member.error:
                    raise member.error
                texts.append(member.run.trace.text)
                self.cache_hook.add_partial("generate_until", request.args, texts[-1])
        return texts

    def loglikelihood(self, requests: list[Any]) -> list[tuple[float, bool]]:
        results = []
        for request in tqdm(requests, "Scoring"):
            prompt = self._prompt(request.args[0])
            tokens = self.engine.continuation_ids(prompt, request.args[1], raw=True)
            results.append((self._score(prompt, tokens), self._is_greedy(prompt, tokens)))
            self.cache_hook.add_partial("loglikelihood", request.args, results[-1])
        return results

    def loglikelihood_rolling(self, requests: list[Any]) -> list[float]:
        results, window = [], min(self.engine.info.context // 2, _LONGEST_WINDOW)
        for request in tqdm(requests, "Scoring"):
            tokens = self.engine.vocabulary.encode(request.args[0])
            windows = get_rolling_token_windows(tokens, self.engine.document_start, window, context_len=1)
            results.append(sum(self._score(*make_disjoint_window(pair)) for pair in windows))
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, results[-1])
        return results

    def _prompt(self, context: str) -> Prompt:
        """A chat template has brought its own special tokens, which would be added to a text again."""
        if not context.strip():
            return [self.engine.document_start, *self.engine.vocabulary.encode(context)]
        return self.engine.vocabulary.encode(context) if self._templated else context

    def _begin(self, context: str, wishes: dict[str, Any]) -> Any:
        asked = dict(normalize_gen_kwargs(wishes))
        del asked["do_sample"]  # the harness has already set the temperature by it
        usual = {"stop": list(filter(None, asked.pop("until"))), "length": asked.pop("max_gen_toks")}
        usual |= {"temperature": 0.0}
        return self.engine.begin(
            Request(self._prompt(context), {**usual, **asked, **self._settings}, raw=True, scope=OWN_PROGRAM)
        )

    def _score(self, prompt: Prompt, tokens: list[int]) -> float:
        seed = self._settings.get("seed", 0)
        return self.engine.score(prompt, tokens, raw=True, samples=self._samples, seed=seed)

    def _is_greedy(self, prompt: Prompt, tokens: list[int]) -> bool:
        """Whether greedy decoding writes these tokens. It stops at the first that differs."""
        if not tokens:
            return True
        greedy = {"temperature": 0.0, "frequency_penalty": 0.0, "early_stop": False}
        settings = self.engine.scoring_settings(len(tokens)) | greedy
        with closing(self.engine.stream(prompt, raw=True, **settings)) as frames:
            changes = (change for frame in frames for change in frame.delta.cells)
            return all(cell.state != "final" or cell.token_id == tokens[at] for at, cell in changes)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
