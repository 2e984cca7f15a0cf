"""Unlike requests that share their steps."""

from playground.engines.base import Request

REQUESTS = [
    Request("Name a boat.", {"length": 24, "block_length": 8, "seed": 1, "temperature": 1, "cache": "dual"}),
    Request("Hi", {"length": 5, "seed": 2, "temperature": 0.7, "top_k": 5, "order": "random"}),
    Request("Describe two tiny cats, at length.", {"length": 13, "steps": 6, "seed": 3, "cfg_scale": 1.0}),
    Request("", {"canvas": "One [MASK*6] two [MASK*3].", "seed": 4, "preset": "fast", "block_length": 4}),
    Request("Count.", {"length": 16, "block_length": 4, "seed": 5, "cache": "prefix", "threshold": 0.5}),
]


def rows(run):
    return [frame.token_ids for frame in run.trace.frames]


def check_batch_equals_alone(engine, requests):
    alone = [engine.start(request) for request in requests]
    for run in alone:
        list(engine.frames(run))
    waiting, together = list(requests), []
    while waiting or not all(run.finished for run in together):
        if waiting:  # one joins at each step
            together.append(engine.start(waiting.pop(0)))
        engine.step([run for run in together if not run.finished])
    assert list(map(rows, together)) == list(map(rows, alone))
