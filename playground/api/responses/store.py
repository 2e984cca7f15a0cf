"""Recent responses, in memory only, for the caller who was given them."""

import json
from collections import OrderedDict
from hashlib import sha256
from time import monotonic
from typing import Any, NamedTuple

from fastapi import Request

from playground.api.guards.owner import key_of
from playground.errors import PlaygroundError
from playground.serving.registry import Caller, caller_of

MOST_RESPONSES, MOST_BYTES, SECONDS_KEPT = 1000, 64 * 2**20, 24 * 3600

Holder = tuple[Caller, bytes]


class _Stored(NamedTuple):
    holder: Holder
    expires: float
    as_json: str  # its conversation up to its end, as items
    first_output: int  # the index of its own first item
    output_ids: frozenset[str]


def holder_of(http: Request) -> Holder:
    """Callers with different keys are different, even where the server asks for none."""
    return caller_of(http.scope), sha256(key_of(http.headers).encode()).digest()


class ResponseStore:
    """Each holds its whole conversation, so the oldest can go without breaking a later one."""

    def __init__(self) -> None:
        self._stored: OrderedDict[str, _Stored] = OrderedDict()
        self._bytes = 0

    def keep(self, holder: Holder, response_id: str, before: list[Any], output: list[dict[str, Any]]) -> None:
        as_json, ids = json.dumps([*before, *output]), frozenset(item["id"] for item in output)
        self._stored[response_id] = _Stored(holder, monotonic() + SECONDS_KEPT, as_json, len(before), ids)
        self._bytes += len(as_json)
        self._drop_the_oldest()

    def conversation(self, holder: Holder, response_id: str) -> list[Any]:
        self._drop_the_oldest()
        if not (stored := self._stored.get(response_id)) or stored.holder != holder:
            raise _not_kept(f"The response {response_id!r:.80}", "previous_response_id")
        return list(json.loads(stored.as_json))

    def resolved(self, holder: Holder, items: list[Any]) -> list[Any]:
        """With the item itself in place of each reference to one, as the Vercel AI SDK sends them."""
        wanted = dict.fromkeys(filter(None, map(_referred_to, items)))
        self._drop_the_oldest()
        for stored in self._stored.values() if wanted else ():
            if stored.holder == holder and not stored.output_ids.isdisjoint(wanted):
                wanted |= {item["id"]: item for item in json.loads(stored.as_json)[stored.first_output :]}
        for missing in (item_id for item_id, item in wanted.items() if item is None):
            raise _not_kept(f"The item {missing!r:.80}", "input")
        return [wanted.get(_referred_to(item), item) for item in items]

    def _drop_the_oldest(self) -> None:
        while oldest := next(iter(self._stored.values()), None):
            if (
                len(self._stored) <= MOST_RESPONSES
                and self._bytes <= MOST_BYTES
                and monotonic() < oldest.expires
            ):
                return
            self._bytes -= len(self._stored.popitem(last=False)[1].as_json)


def _referred_to(item: Any) -> str:
    match item:
        case {"id": str(item_id)} if item.get("type") == "item_reference" or len(item) == 1:
            return item_id
    return ""


def _not_kept(what: str, field: str) -> PlaygroundError:
    cause = "it was not stored, is too old, or was given to another caller"
    return PlaygroundError(f"{what} was not found: {cause}. Send the whole conversation as input.", field)
