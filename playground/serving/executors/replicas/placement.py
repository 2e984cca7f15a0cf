"""How many replicas there are, and what each may use."""

import os
from math import ceil
from typing import NamedTuple

import psutil
import ray

from playground.errors import PlaygroundError


class Placement(NamedTuple):
    replicas: int
    cards: int  # for each: one or none
    threads: int
    cores: int = 0  # those that Ray sets aside for each
    sharing: int = 1  # how many keep their weights in the same memory


def on_this_machine(count: int, device: str) -> Placement:
    from playground.devices import cards, hardware

    on_cards = hardware.pick_device(device).type == "cuda"
    if on_cards:
        _check_enough(count, len(cards.usable()), "card", "this machine has")
    threads = _threads_asked_for() or max(_usable_cores() // count, 1)
    return Placement(count, int(on_cards), threads, sharing=1 if on_cards else count)


def on_the_cluster(count: int | None, device: str) -> Placement:
    """Without a count: one replica a free card, or, where there are no cards, one a machine."""
    free = ray.available_resources()
    cards, cores = int(free.get("GPU", 0)), int(free.get("CPU", 0))
    if device == "cuda" or (device == "auto" and ray.cluster_resources().get("GPU")):
        _check_enough(count or 1, cards, "free card", "the Ray cluster has")
        return Placement(count or cards, cards=1, threads=1)
    _check_enough(count or 1, cores, "free core", "the Ray cluster has")
    machines = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    machines = [size for size in machines if size]
    count = count or min(len(machines), cores)
    sharing = ceil(count / len(machines))
    share = _threads_asked_for() or cores
    share = max(min(share, cores // count, min(machines) // sharing), 1)
    return Placement(count, cards=0, threads=share, cores=share, sharing=sharing)


def _threads_asked_for() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0


def _usable_cores() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _check_enough(count: int, present: int, thing: str, holder: str) -> None:
    if count > present:
        message = f"Each replica needs a {thing}, and {holder} {present}; got replicas={count}."
        raise PlaygroundError(message, "replicas")
