"""Sweeps that start a cluster of their own, and servers that join one."""

import json
from contextlib import closing

import pytest

import playground
from tests.support.clients import post
from tests.support.oracle import ORACLE, tiny
from tests.support.replicas import Program, ServerProgram, check_nothing_left, have_ended, loopback_alone
from tests.support.rules import temporary_rules
from tests.support.servers import ROOT, until

pytestmark = pytest.mark.slow
LLADA = (ORACLE / "llada").relative_to(ROOT)
SWEEP = """
import json, os, sys
import playground

model, file = sys.argv[1:]

@playground.rule("last")
def last(step):
    with open(file, "a") as notes:
        print(os.getpid(), file=notes)
    return playground.Choice(commit=step.masks[-1:])

result = playground.sweep(
    "Hi", vary={"seed": range(40)}, expected="a",
    length=8, temperature=1, rule="last", model=model, replicas=2
)
print(json.dumps([cell.trace.frames[-1].token_ids for cell in result.cells]))
"""
HEAD = """
import os, time, ray
from playground.serving.executors.replicas.cluster import start_local

os.chdir("/")
start_local(cores=2)
print("address", ray.get_runtime_context().gcs_address, flush=True)
time.sleep(900)
"""


@pytest.fixture(autouse=True)
def _nothing_leaves():
    with loopback_alone() as alone:
        yield
        check_nothing_left(alone)


def test_a_sweep_spreads_over_its_replicas_with_a_rule_from_the_script(tmp_path):
    with closing(Program(tmp_path / "log", "-c", SWEEP, LLADA, tmp_path / "processes")) as program:
        assert program.process.wait(300) == 0, program.log.read_text()
    with temporary_rules():
        playground.rule("last")(lambda step: playground.Choice(commit=step.masks[-1:]))
        runs = [tiny("llada").generate("Hi", length=8, temperature=1, rule="last", seed=s) for s in range(40)]
    printed = next(line for line in program.log.read_text().splitlines() if line.startswith("[["))
    assert json.loads(printed) == [run.frames[-1].token_ids for run in runs]
    assert len(set((tmp_path / "processes").read_text().split())) == 2


def test_a_server_joins_a_cluster_and_leaves_no_replica_when_it_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # this cluster is on loopback too
    with closing(Program(tmp_path / "head", "-c", HEAD)) as head:
        address = until(lambda: head.log.read_text().partition("address ")[2].strip(), 200)
        flags = ["--ray-address", address, "--model", LLADA]
        with closing(ServerProgram(tmp_path / "greedy", *flags, "--replicas", 3)) as greedy:
            assert "the Ray cluster has 2; got replicas=3" in greedy.wait_for(status="error")["message"]
        with closing(ServerProgram(tmp_path / "log", *flags)) as server:
            server.wait_for(ok=True, replicas=1)
            reply = post(server, "generate", prompt="Hi", length=8, temperature=1, seed=3).json()
            assert reply["text"] == tiny("llada").generate("Hi", length=8, temperature=1, seed=3).text
            [replica] = head.replicas
            server.process.kill()
            until(lambda: have_ended([replica]), 120)
        children = head.children
        head.process.kill()
        until(lambda: have_ended(children), 120)
