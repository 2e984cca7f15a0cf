"""Rules that users write, and those that ship on the same interface."""

import json
import re
from itertools import count, pairwise

import numpy as np
import pytest
import torch
from gradio_client import Client

import playground
from playground import Choice, PlaygroundError
from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.errors import SomeRunsFailedError
from playground.serving.registry import OWNER
from tests.support.cli import run_cli
from tests.support.clients import events, post
from tests.support.oracle import FOLDERS, ORACLE, tiny
from tests.support.rules import temporary_rules
from tests.support.servers import MODERNBERT, ROOT, Gate, backend_with, engine_of, until

RUN = {"length": 8, "block_length": 4, "early_stop": False, "seed": 1}
PLUGIN = """
import playground

@playground.rule("backwards")
def backwards(step):
    "Right to left."
    return playground.Choice(commit=step.masks[-step.options.get("n", 1) :])
"""


@pytest.fixture(autouse=True)
def _forget_rules():
    with temporary_rules():
        yield


def run_with(function, folder="llada", **settings):
    playground.rule("mine")(function)
    return tiny(folder).generate("Hi", **RUN | settings, rule="mine")


def story(trace):
    return [(f.token_ids, [(cell.state, cell.rule) for cell in f.cells], f.text) for f in trace.frames]


def changes(trace, old, new):
    """The positions that go from one state to another, in the order in which they do."""
    pairs = (enumerate(zip(a.cells, b.cells, strict=True)) for a, b in pairwise(trace.frames))
    return [p for cells in pairs for p, (was, now) in cells if was.state in old and now.state in new]


def fickle(step):
    """It reads its history and its randomness, and masks tokens again."""
    undone = list(step.revisable)[:1] if len(step.history) % 3 == 2 else []
    return Choice([step.random.choice(step.masks)], undone)


def test_a_rule_commits_in_canvas_positions_and_its_cells_carry_its_name():
    seen = []
    trace = run_with(lambda step: seen.append(step) or Choice(step.masks[-1:]), rule_options="a=1, b=x")
    assert changes(trace, ["noise"], ["draft", "final"]) == [3, 2, 1, 0, 7, 6, 5, 4]
    assert {(cell.state, cell.rule) for cell in trace.frames[-1].cells} == {("final", "mine")}
    assert [(step.index, len(step.history)) for step in seen] == [(n, n % 4) for n in range(8)]
    step = seen[5]
    assert (step.masks, list(step.revisable), step.quota) == ([4, 5, 6], [7], 1)
    assert step.options == trace.settings.rule_options == {"a": 1, "b": "x"}
    assert step.history[-1].decision.chosen == {7: "mine"}
    assert all(step.entropy[p] > 0 < step.margin[p] <= step.confidence[p] for p in range(4, 8))
    assert 0 <= step.random[4] == step.random.get(4) < 1


@pytest.mark.parametrize(("folder", "more"), [("llada", {}), ("dream", {"cache": "dual"}), ("sdar", {})])
def test_the_default_sampler_can_be_written_as_a_rule(folder, more):
    def surest(step):
        step.masks.sort(key=step.confidence.get, reverse=True)
        return Choice(np.array(step.masks[: step.quota]))

    more = more | {"steps": 6, "threshold": "off", "order": "confidence", "temperature": 1}
    ours, usual = run_with(surest, folder, **more), tiny(folder).generate("Hi", **RUN | more)
    assert [f.token_ids for f in ours.frames] == [f.token_ids for f in usual.frames]


@pytest.mark.parametrize("folder", FOLDERS)
def test_remasking_shows_in_frames_while_the_text_only_grows_and_forks_repeat_it(folder):
    trace = run_with(fickle, folder, temperature=1, block_length=6, length=12)
    assert changes(trace, ["draft"], ["noise"])
    assert not changes(trace, ["final"], ["noise", "draft"])
    assert all(after.text.startswith(before.text) for before, after in pairwise(trace.frames))
    assert {cell.state for cell in trace.frames[-1].cells} == {"final"}
    assert story(tiny(folder).fork(trace, 4)) == story(trace)


def test_a_rule_that_never_gets_anywhere_still_ends():
    idle = run_with(lambda step: Choice())
    assert [cell.rule for cell in idle.frames[-1].cells] == ["quota"] * 8
    undoing = run_with(lambda step: Choice(step.masks[:1], step.revisable.keys()))
    assert undoing.usage.forward_passes == 2 * undoing.settings.steps
    assert {cell.rule for cell in undoing.frames[-1].cells} == {"mine", "step_limit"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda step: 1 / 0, r"ZeroDivisionError: division by zero \(test_named_rules.py, line \d+\)"),
        (lambda step: exit(), "SystemExit"),
        (lambda: None, "TypeError"),
        (lambda step: step.masks, "must return a playground.Choice"),
        (lambda step: Choice(0), "commit must be a list of positions"),
        (lambda step: Choice([0.5]), "commit must be a list of positions"),
        (lambda step: Choice([True]), "commit must be a list of positions"),
        (lambda step: Choice(torch.tensor(step.masks) > 0), "commit must be a list of positions"),
        (lambda step: (position for position in step.masks).throw(GeneratorExit), "GeneratorExit"),
        (lambda step: Choice([4]), r"in step.masks, here \[0, 1, 2, 3\]; got 4"),
        (lambda step: Choice(count()), "got 4"),
        (lambda step: Choice([0], [-1]), "remask takes positions in step.revisable"),
    ],
)
def test_a_bad_rule_is_told_what_went_wrong(function, message):
    with pytest.raises(PlaygroundError, match=f"The rule mine failed at step 0.*{message}"):
        run_with(function)


def test_a_rule_that_does_not_remask_streams_at_once_and_is_held_to_its_word():
    playground.rule("plain", remasks=False)(lambda step: Choice(step.masks[:1]))
    assert tiny("llada").generate("Hi", **RUN, rule="plain").frames[1].cells[0].state == "final"
    playground.rule("plain", remasks=False)(lambda step: Choice([], [0]))
    with pytest.raises(PlaygroundError, match="remasks=False"):
        tiny("llada").generate("Hi", **RUN, rule="plain")


def test_a_bad_rule_fails_its_own_run_and_not_its_batch(tiny_server):
    playground.rule("bad")(lambda step: 1 / 0)
    engine, requests = tiny("llada"), [Request("Hi", RUN), Request("Hi", RUN | {"rule": "bad"})]
    runs = [engine.start(request) for request in requests]
    with pytest.raises(SomeRunsFailedError) as failure:
        engine.step(runs)
    assert (failure.value.errors[0], [len(run.trace.frames) for run in runs]) == (None, [2, 1])

    backend = tiny_server.backend
    with Gate(engine_of(backend)) as gate:
        good = backend.submit(OWNER, requests[0])
        until(lambda: gate.waiting)
        bad = backend.submit(OWNER, requests[1])
        until(lambda: bad.status.stage == "running")
        gate.allow(8)
        with pytest.raises(PlaygroundError, match="The rule bad failed"):
            bad.wait()
        assert story(good.wait()) == story(engine.complete(requests[0]))
        assert gate.batches[:3] == [1, 2, 1]


def test_a_trace_opens_without_its_rule_and_asks_for_it_to_go_on(tmp_path):
    with temporary_rules():
        trace = run_with(fickle)
        trace.save(tmp_path / "run.json")
    opened = playground.open_trace(tmp_path / "run.json")
    assert story(opened) == story(trace)
    with pytest.raises(PlaygroundError, match=r"no rule 'mine'.*--plugin"):
        tiny("llada").fork(opened, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "lambda step: 0"}, "rule must be a name"),
        ({"rule": "absent"}, "Accepted: off, factor, remask, stability"),
        ({"rule_options": {"factor": 1}}, "needs a rule"),
        ({"rule": "factor", "rule_options": {"f": 1}}, "no option 'f'. Accepted: factor"),
        ({"rule": "factor", "rule_options": "factor=high"}, "a value such as 1.0"),
        ({"rule": "factor", "rule_options": {"factor": print}}, "rule_options must be names with plain"),
        ({"rule": "factor", "rule_options": '{"factor": NaN}'}, "rule_options must be"),
        ({"rule": "stability", "rule_options": {"passes": 0}}, "passes must be at least 1"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(PlaygroundError, match=message):
        tiny("llada").generate("Hi", **settings)


@pytest.mark.parametrize("name", ["quota", "factor", "off", "two words", print])
def test_a_name_must_be_free_and_plain(name):
    with pytest.raises(PlaygroundError, match="name"):
        playground.rule(name)


def test_a_rule_decides_alone_unless_a_threshold_is_asked_for():
    assert tiny("sdar").resolve({"rule": "factor", "preset": "fast"})["threshold"] == "off"
    trace = run_with(lambda step: Choice([step.masks[0]]), threshold=0)
    assert [cell.rule for cell in trace.frames[-1].cells[:4]] == ["mine", *["threshold"] * 3]


def test_remask_gives_each_doubtful_token_one_more_look():
    doubting, trusting = (
        tiny("llada").generate("Hi", **RUN, rule="remask", rule_options={"below": below}) for below in (1, 0)
    )
    undone = changes(doubting, ["draft"], ["noise"])
    assert len(undone) == len(set(undone)) >= 4
    assert {cell.rule for cell in doubting.frames[-1].cells} == {"remask"}
    assert trusting.frames[-1].token_ids == tiny("llada").generate("Hi", **RUN).frames[-1].token_ids


def test_stability_adds_the_proposals_that_have_not_changed():
    options = {"passes": 1, "confidence": 0}
    first, second, *_ = (
        tiny("llada")
        .generate("Hi", length=16, early_stop=False, rule="stability", rule_options=options)
        .frames[1:]
    )
    added = [(old, new) for old, new in zip(first.cells, second.cells, strict=True) if old.state != new.state]
    assert sum(cell.state == "final" for cell in first.cells) == 1 < len(added)
    spell = tiny("llada")._vocabulary.token_bytes
    assert sum(old.guess != spell(new.token_id).decode(errors="ignore") for old, new in added) <= 1


def test_a_plugin_reaches_the_commands(tmp_path):
    (plugin := tmp_path / "rules.py").write_text(PLUGIN)
    common = [
        "Hi",
        "--model",
        ORACLE / "llada",
        "--length",
        4,
        "--no-early-stop",
        "--plugin",
        plugin,
        "--json",
    ]
    text = run_cli("text", *common, "--rule", "backwards", "--rule-options", "n=2")
    assert json.loads(text.stdout)["usage"]["forward_passes"] == 2
    vary = ["--rule", "backwards", "--vary", "rule_options=n=1,n=4", "--out", tmp_path / "sweep.csv"]
    sweep = run_cli("sweep", *common, *vary)
    assert [point["forward_passes"] for point in json.loads(sweep.stdout)["points"]] == [4, 1]


@pytest.mark.parametrize(
    ("code", "message"),
    [(None, "is not a file"), ("x = 1", "registers no rule"), ("\nimport absent", "(rules.py, line 2)")],
)
def test_a_bad_plugin_is_refused_with_its_cause(tmp_path, code, message):
    if code:
        (tmp_path / "rules.py").write_text(code)
    assert message in run_cli("text", "Hi", "--plugin", tmp_path / "rules.py").stderr


def test_a_servers_callers_name_its_rules_and_never_send_code(tiny_server, tmp_path):
    (plugin := tmp_path / "rules.py").write_text(PLUGIN)
    backend_with(plugin=[str(plugin)]).close()
    engine, named = tiny("llada"), RUN | {"rule": "backwards", "rule_options": {"n": 2}}
    assert ModelDescription(engine.info, engine.resolver, {}).rules["backwards"] == "Right to left."
    client = Client(tiny_server.url, verbose=False, analytics_enabled=False)
    result = client.predict("Hi", **named, api_name="/generate")
    assert result["token_ids"] == engine.generate("Hi", **named).frames[-1].token_ids
    chunks = events(post(tiny_server, **RUN, rule="remask", stream=True).text)
    streamed = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert streamed == engine.generate("Hi", **RUN, rule="remask").text
    for sent in ({"plugin": str(plugin)}, {"rule": str(plugin)}, {"rule": "absent"}):
        assert post(tiny_server, **sent).json()["error"]["param"] == next(iter(sent))


def test_the_manuals_example_runs_on_trained_weights(modernbert, monkeypatch, capsys):
    monkeypatch.setattr(playground, "load", {MODERNBERT: modernbert}.get)  # it is loaded already
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/rules.md").read_text("utf-8"), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == "The capital of France is Paris.\n"
