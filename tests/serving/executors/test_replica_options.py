"""What is decided before any replica starts."""

import sys
from contextlib import closing

import pytest

import playground
from playground import PlaygroundError
from tests.support.cli import run_cli
from tests.support.oracle import ORACLE
from tests.support.servers import backend_with, free_port

LLADA = str(ORACLE / "llada")


@pytest.mark.parametrize("command", [["serve"], ["sweep", "Hi", "--model", LLADA]], ids=["serve", "sweep"])
@pytest.mark.parametrize("flag", [["--replicas", 2], ["--ray-address", "auto"]], ids=["replicas", "address"])
def test_without_the_extra_a_flag_says_what_to_install(command, flag, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray.serve", None)
    monkeypatch.chdir(tmp_path)
    ended = run_cli(*command, *flag)
    assert (ended.returncode, 'pip install ".[ray]"' in ended.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("replicas", value) for value in (0, -1, 1.5, True, "two")),
        *(("ray_address", value) for value in ("", "head", "ray://head:10001", "http://head:8265", 6379)),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(PlaygroundError, match=f"{name} must be"):
        playground.sweep("Hi", model=LLADA, **{name: value})


def test_one_named_card_is_refused():
    with pytest.raises(PlaygroundError, match="CUDA_VISIBLE_DEVICES"):
        backend_with(replicas=2, device="cuda:1")


def test_an_address_where_nothing_listens_is_named():
    backend = backend_with(model=[LLADA], ray_address=f"127.0.0.1:{free_port()}")
    with closing(backend), pytest.raises(PlaygroundError, match="No Ray cluster can be"):
        backend.start().wait()
    assert backend.health()["status"] == "error"


@pytest.mark.parametrize(
    ("machines", "count", "device", "expected"),
    [
        ([{"GPU": 8, "CPU": 64}], None, "auto", (8, 1, 1, 0, 1)),
        ([{"GPU": 4, "CPU": 8}] * 2, 6, "cuda", (6, 1, 1, 0, 1)),
        ([{"GPU": 4, "CPU": 8}] * 2, None, "cpu", (2, 0, 8, 8, 1)),
        ([{}, {"CPU": 16}, {"CPU": 8}], 4, "auto", (4, 0, 4, 4, 2)),
        ([{"GPU": 2, "CPU": 8}], 3, "auto", "free card, and the Ray cluster has 2"),
        ([{"CPU": 8}], None, "cuda", "free card, and the Ray cluster has 0"),
    ],
)
def test_a_cluster_gets_one_replica_a_card_or_else_a_machine(machines, count, device, expected, monkeypatch):
    from playground.serving.executors.replicas import placement

    total = {name: sum(machine.get(name, 0) for machine in machines) for name in ("GPU", "CPU")}
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(placement.ray, "nodes", lambda: [{"Alive": True, "Resources": m} for m in machines])
    for name in ("available_resources", "cluster_resources"):
        monkeypatch.setattr(placement.ray, name, lambda: total)
    if isinstance(expected, str):
        with pytest.raises(PlaygroundError, match=expected):
            placement.on_the_cluster(count, device)
    else:
        assert placement.on_the_cluster(count, device) == expected
