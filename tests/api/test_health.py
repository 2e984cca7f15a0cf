"""The health routes."""

import httpx

from tests.support.oracle import ORACLE
from tests.support.servers import served, until


def test_health_follows_the_load(hub):
    hub.folders["test/llada"] = ORACLE / "llada"
    hub.weights_may_flow.clear()
    with served(model=["test/llada"], wait=False) as server:
        loading = httpx.get(server.url + "health")
        assert (loading.status_code, loading.json()["status"]) == (503, "loading")
        hub.weights_may_flow.set()
        until(lambda: httpx.get(server.url + "health").status_code == 200)
        assert httpx.get(server.url + "healthz").json() == {"status": "ok", "ok": True, "model": "test/llada"}
    with served(model=["test/absent"], wait=False) as server:
        until(lambda: httpx.get(server.url + "health").json()["status"] == "error")
        assert httpx.get(server.url + "health").status_code == 503
