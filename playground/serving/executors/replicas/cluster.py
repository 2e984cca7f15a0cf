"""Starts or joins a Ray cluster. One that it starts talks to nothing but loopback."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray import serve
from ray._private import ray_constants, ray_logging, services
from ray.exceptions import AuthenticationError
from ray.job_config import JobConfig

from playground.errors import PlaygroundError
from playground.serving.addresses import is_loopback
from playground.serving.executors.replicas.placement import Placement, on_the_cluster, on_this_machine

SERVE_LOGGING = {"log_level": "CRITICAL", "enable_access_log": False}
_OBJECT_STORE_BYTES = 512 * 2**20  # only frames pass through it; Ray's default is 30% of the memory


@contextmanager
def connected(address: str | None, replicas: int | None, device: str) -> Iterator[Placement]:
    """Enter and leave it on one thread: Linux ends a local cluster with the thread that started it."""
    with ExitStack() as leaving:
        if ray.is_initialized():  # by the program that calls us, which also ends it
            placement = on_the_cluster(replicas, device)
        elif address:
            leaving.callback(ray.shutdown)
            _join(address)
            placement = on_the_cluster(replicas, device)
        else:
            placement = on_this_machine(replicas or 1, device)
            leaving.callback(ray.shutdown)
            start_local(cards=placement.replicas * placement.cards)
        serve.start(proxy_location="Disabled", logging_config=SERVE_LOGGING)
        yield placement


def start_local(cards: int = 0, cores: int = 0) -> None:
    """Ray starts an idle worker for each core that it is given."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"  # on Linux too, this keeps Ray to loopback
    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # it would copy the folder
        # Even without the dashboard and the statistics, that process asks three clouds' metadata servers.
        patch.object(services, "start_api_server", lambda *_, **__: ("", None)),
    ):
        _init(
            "local",
            num_cpus=cores,
            num_gpus=cards,
            resources={"TPU": 0},  # Ray asks Google's metadata server about any that it finds
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            job_config=JobConfig(_py_driver_sys_path=list(sys.path)),
        )


def keep_replica_to_loopback() -> None:
    """Call it as a replica is made. Serve then opens a port on every address, and has no setting for that."""
    from ray.serve._private import replica

    if is_loopback(host := ray.util.get_node_ip_address()):
        add_port: Any = replica.add_port_to_grpc_server  # type: ignore[attr-defined]
        own = f"[{host}]:0" if ":" in host else f"{host}:0"
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, own)  # type: ignore[attr-defined]


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray would keep trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        _init(address)
    except AuthenticationError:
        cure = "Copy ~/.ray/auth_token from its head, or set RAY_AUTH_TOKEN"
        raise PlaygroundError(
            f"The Ray cluster at {address} wants its token. {cure}.", "ray_address"
        ) from None
    except OSError:
        cure = "Name its head as HOST:PORT, and run `ray start --address HOST:PORT` on this machine first"
        raise PlaygroundError(f"No Ray cluster can be joined at {address}. {cure}.", "ray_address") from None


def _init(address: str, **options: Any) -> None:
    """The server keeps its signals, and its log gets little but what the replicas print."""
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True  # it aborts three seconds after a SIGTERM
    ray_logging.RAY_DEDUP_LOGS = False  # type: ignore[attr-defined]
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    without_serves_warnings = {"env_vars": {"PYTHONWARNINGS": "ignore::DeprecationWarning"}}
    ray.init(address, logging_level=logging.ERROR, runtime_env=without_serves_warnings, **options)
