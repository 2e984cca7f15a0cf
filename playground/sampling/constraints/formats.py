"""Regexes for the string formats of JSON Schema. Each admits only valid values, if not every one."""

import re
from zoneinfo import available_timezones

_MONTH_AND_DAY = (
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = f"(?:[1-9][0-9]{{3}}-{_MONTH_AND_DAY}|(?:[1-9][0-9]{_BY_FOUR}|(?:[2468][048]|[13579][26])00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]{{1,6}})?(?:Z|[+-]{_CLOCK})"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = r"(?:[a-z0-9]+(?:-[a-z0-9]+)*\.)+[a-z]{2,12}"
_HEX = "[0-9a-f]"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_IPV6 = f"{_HEX}{{1,4}}(?:(?::{_HEX}{{1,4}}){{7}}|(?::{_HEX}{{1,4}}){{0,3}}:(?::{_HEX}{{1,4}}){{1,3}})"
_EMAIL = rf"[A-Za-z0-9]+(?:[._+-][A-Za-z0-9]+)*@{_HOST}"
_PATH = "/[A-Za-z0-9._/?=&+-]*"
_URI = f"https?://{_HOST}(?:{_PATH})?"
_POINTER = "(?:/[A-Za-z0-9_-]*)*"
_UUID = f"{_HEX}{{8}}-{_HEX}{{4}}-%s{_HEX}{{3}}-[89ab]{_HEX}{{3}}-{_HEX}{{12}}"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": "P(?:[0-9]{1,4}[YMWD]|(?:[0-9]{1,4}D)?T[0-9]{1,4}(?:H(?:[0-9]{1,2}M)?|M(?:[0-9]{1,2}S)?|S))",
    **dict.fromkeys(("email", "idn-email"), _EMAIL),
    **dict.fromkeys(("hostname", "idn-hostname"), _HOST),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    **dict.fromkeys(("uri", "iri", "uri-template"), _URI),
    **dict.fromkeys(("uri-reference", "iri-reference"), f"{_URI}|/|/[A-Za-z0-9][A-Za-z0-9._/-]*"),
    "json-pointer": _POINTER,
    "relative-json-pointer": f"[0-9]{_POINTER}",
    "uuid": _UUID % "[1-8]",
    **{f"uuid{version}": _UUID % version for version in range(1, 9)},
}
# In characters. A label of a host may have 63, and the name in an address 64.
LONGEST_OF_FORMAT = {"email": 64, "idn-email": 64, "hostname": 63, "idn-hostname": 63}

_V4_INTERFACE = f"{_IPV4}/(?:3[0-2]|[12]?[0-9])"
_V6_INTERFACE = f"{_IPV6}/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9])"
# A network's address has no bits beyond its prefix.
_V4_NETWORK = "|".join(r"\.".join([_OCTET] * kept + ["0"] * (4 - kept)) + f"/{8 * kept}" for kept in range(5))
_V6_NETWORK = "|".join(
    [*(f"(?:{_HEX}{{1,4}}:){{{kept}}}:/{16 * kept}" for kept in range(1, 7)), f"{_IPV6}/128"]
)
_REGEX_ATOM = r"(?:[A-Za-z0-9 @,:_.-]|\\[dws.]|\[(?:a-z|A-Z|0-9)+\])(?:[*+?]|\{[1-9]\})?"


def _base64(last_digits: str) -> str:
    """Of ASCII text, since pydantic decodes it. Each group of four digits holds three bytes below 128."""
    digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789" + last_digits

    def without(bits: int) -> str:
        return f"[{re.escape(''.join(digit for value, digit in enumerate(digits) if not value & bits))}]"

    first, second = without(32), without(8)
    padded = f"{first}{without(15)}==|{first}{second}{without(3)}="
    return f"(?:{first}{second}{without(2)}{without(0)})*(?:{padded})?"


# Those of pydantic, zod and OpenAPI. An empty one takes any text.
_LIBRARY_FORMATS = {
    **dict.fromkeys(("binary", "password", "path", "file-path", "directory-path"), ""),
    **dict.fromkeys(("starts_with", "ends_with", "includes"), ""),
    **dict.fromkeys(("base64", "byte"), _base64("+/")),
    "base64url": _base64("-_"),
    "ipv4interface": _V4_INTERFACE,
    "ipv6interface": _V6_INTERFACE,
    "ipvanyinterface": f"{_V4_INTERFACE}|{_V6_INTERFACE}",
    "ipv4network": _V4_NETWORK,
    "ipv6network": _V6_NETWORK,
    "ipvanynetwork": f"{_V4_NETWORK}|{_V6_NETWORK}",
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "url": _URI,
    "multi-host-uri": f"(?:postgresql|mongodb|nats)://{_HOST}(?:/[a-z0-9_]+)?",
    "name-email": "[A-Za-z]{1,20}(?: [A-Za-z]{1,20})? <[a-z0-9]{1,30}@[a-z0-9]{1,30}\\.(?:com|org|net)>",
    "fraction": "-?[0-9]{1,15}(?:/[1-9][0-9]{0,14})?",
    "regex": rf"\^?(?:{_REGEX_ATOM})+\$?",
    "jwt": r"eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+",  # the usual header
}


def library_format(name: str) -> str | None:
    if name == "zoneinfo":
        return "|".join(map(re.escape, sorted(available_timezones()))) or None
    return _LIBRARY_FORMATS.get(name)
