"""Prometheus metrics. They cover the page and gradio_client too, since all share one queue."""

import psutil
from fastapi import APIRouter, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

from playground.errors import InternalError
from playground.serving.backend import Backend
from playground.serving.jobs import Job, TimedOutError

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


def metrics_router(backend: Backend) -> APIRouter:
    router, registry = APIRouter(tags=["Server"]), CollectorRegistry()
    _add_gauges(backend, registry)
    _add_counters(backend, registry)
    if backend.service.executor.replicas:
        _add_replica_gauges(backend, registry)

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """The queue, runs, passes, latency and memory, in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _add_gauges(backend: Backend, registry: CollectorRegistry) -> None:
    def running() -> int:
        return sum(job.status.stage == "running" for job in backend.service.jobs)

    def waiting() -> int:
        return sum(job.status.stage != "running" for job in backend.service.jobs)

    def weights() -> int:
        return sum(model.info.bytes_held for model in backend.service.executor.loaded().values())

    for name, meaning, read in (
        ("runs_running", "Runs that are being stepped.", running),
        ("runs_waiting", "Runs that wait for a model or for their turn.", waiting),
        (
            "queue_capacity",
            "The most runs that may be waiting or running.",
            lambda: backend.options.max_queue,
        ),
        ("models_loaded", "Models in memory.", lambda: len(backend.service.executor.loaded())),
        ("model_memory_bytes", "Memory held by the loaded models' weights.", weights),
        ("process_memory_bytes", "The server's resident memory.", lambda: psutil.Process().memory_info().rss),
    ):
        Gauge(f"playground_{name}", meaning, registry=registry).set_function(read)


def _add_replica_gauges(backend: Backend, registry: CollectorRegistry) -> None:
    running = Gauge("playground_replicas", "Replicas that are running.", registry=registry)
    running.set_function(lambda: backend.health()["replicas"])
    wanted = Gauge("playground_replicas_wanted", "Replicas that should be running.", registry=registry)
    wanted.set_function(lambda: backend.health()["replicas_wanted"])


def _add_counters(backend: Backend, registry: CollectorRegistry) -> None:
    def histogram(name: str, meaning: str) -> Histogram:
        return Histogram(f"playground_{name}", meaning, ["kind"], registry=registry, buckets=_SECONDS)

    runs = Counter("playground_runs", "Runs that have ended.", ["kind", "outcome"], registry=registry)
    usage = {
        name: Counter(f"playground_{name}", f"The {name.replace('_', ' ')} of ended runs.", registry=registry)
        for name in ("forward_passes", "prompt_tokens", "completion_tokens")
    }
    latency = histogram("run_seconds", "From arrival to the last frame, for completed runs.")
    wait = histogram("wait_seconds", "From arrival to the first step, for completed runs.")

    def record(job: Job) -> None:
        outcome = _outcome(job)
        runs.labels(job.kind, outcome).inc()
        if job.trace and job.trace.frames:
            for name, counter in usage.items():
                counter.inc(job.trace.usage[name])
            if outcome in ("stop", "length"):
                latency.labels(job.kind).observe(job.age)
                wait.labels(job.kind).observe(job.age - job.trace.frames[-1].elapsed)

    backend.service.on_finish.append(record)


def _outcome(job: Job) -> str:
    if isinstance(job.error, TimedOutError):
        return "timeout"
    if job.error:
        return "error" if isinstance(job.error, InternalError) else "refused"
    return (job.trace and job.trace.finish_reason) or "cancelled"
