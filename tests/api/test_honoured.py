"""A field that a route accepts takes effect. Any other is refused by its name."""

from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from playground.engines.base import Request
from playground.settings.text import TextSettings
from tests.support.clients import post
from tests.support.oracle import tiny

GOOD = {"prompt": "Hi", "length": 2, "seed": 5}
# For each field, a value that the tiny LLaDA honours and that is not its default.
HONOURED = {
    **{"preset": "fast", "steps": 1, "block_length": 1, "length": 3, "temperature": 1.5, "seed": 6},
    **{"order": "margin", "order_temperature": 2, "top_p": 0.5, "top_k": 3, "threshold": 0.1},
    **{"entropy_bound": 9, "cache": "dual", "cfg_scale": 2, "eos_penalty": -50, "frequency_penalty": 2},
    **{"lookahead": 1, "early_stop": False, "stop": "a", "prompt": [4, 5], "suffix": " now", "echo": True},
    **{"n_blocks": 3, "ignore_eos": True, "model": "llada"},
    **{"presence_penalty": 2, "repetition_penalty": 2, "min_p": 0.5, "logit_bias": {"7": 50}},
}


def meaning(name, value):
    """The field as the arguments of a run from Python."""
    if name == "suffix" and value:
        return {"length": None, "canvas": f"[MASK*2]{value}"}
    if name == "n_blocks":
        return {"length": value, "block_length": 1}
    if name == "ignore_eos":
        return {"eos_penalty": 100 if value else 0}
    if name == "stop":
        return {"stop": list(filter(None, value if isinstance(value, list) else [value]))}
    if name == "logit_bias" and value == []:
        return {}
    if name in ("seed", "top_k") and value == -1:  # other servers' way to leave them out
        return {name: None}
    return {} if name in ("suffix", "echo", "model") else {name: value}


def send(server, name, value):
    """The reply, and the traces of the runs behind it."""
    body = GOOD | ({"length": None, "block_length": 1} if name == "n_blocks" else {}) | {name: value}
    jobs = []
    with patch.object(server.service, "on_finish", [jobs.append]):
        return post(server, "v1/completions", **body), [job.trace for job in jobs]


def check_effect(name, value, reply, traces):
    """The server's run is the one that Python makes of the same request, frame by frame."""
    asked = GOOD | meaning(name, value)
    prompt = asked.pop("prompt")
    prompts = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
    assert len(traces) == len(prompts)
    for prompt, choice in zip(prompts, reply.json()["choices"], strict=True):
        trace = next(trace for trace in traces if trace.prompt == prompt)
        seed = choice["seed"] if asked["seed"] is None else asked["seed"]
        direct = tiny("llada").complete(Request(prompt, asked | {"seed": seed}, raw=True))
        assert trace.settings == direct.settings
        assert [frame.token_ids for frame in trace.frames] == [frame.token_ids for frame in direct.frames]
        text = direct.text.removesuffix(value) if name == "suffix" else direct.text
        assert choice["text"] == (prompt if name == "echo" and value else "") + text


@pytest.mark.parametrize(("name", "value"), HONOURED.items())
def test_a_good_field_is_honoured(tiny_server, name, value):
    reply, traces = send(tiny_server, name, value)
    assert reply.status_code == 200
    check_effect(name, value, reply, traces)
    wanted = {k: v for k, v in meaning(name, value).items() if v is not None and k != "prompt"}
    assert wanted.items() <= traces[0].settings.items()


@settings(max_examples=150, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(
    st.sampled_from(sorted({*TextSettings.model_fields, *HONOURED})),
    st.recursive(
        st.booleans() | st.integers(-2, 9) | st.floats() | st.text(max_size=4), st.lists, max_leaves=3
    ),
)
def test_one_odd_field_in_a_good_request_is_honoured_or_refused(tiny_server, name, value):
    """Most of schemathesis's bodies are refused at the door. These get as far as the model."""
    reply, traces = send(tiny_server, name, value)
    if reply.status_code == 200:
        check_effect(name, value, reply, traces)
    else:
        assert reply.status_code == (404 if name == "model" and isinstance(value, str) else 400)
        error = reply.json()["error"]
        too_short = f"fits {name} needs a length" in error["message"]
        assert error["param"] == ("length" if too_short else name)
