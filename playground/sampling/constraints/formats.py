"""Regexes for the string formats of JSON Schema. Each admits only valid values, if not every one."""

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
_UUID = f"{_HEX}{{8}}-{_HEX}{{4}}-%s{_HEX}{{3}}-[89ab]{_HEX}{{3}}-{_HEX}{{12}}"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": "P(?:[0-9]{1,4}[YMWD]|(?:[0-9]{1,4}D)?T[0-9]{1,4}(?:H(?:[0-9]{1,2}M)?|M(?:[0-9]{1,2}S)?|S))",
    "email": rf"[A-Za-z0-9]+(?:[._+-][A-Za-z0-9]+)*@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "ipv6": f"{_HEX}{{1,4}}(?:(?::{_HEX}{{1,4}}){{7}}|(?::{_HEX}{{1,4}}){{0,3}}:(?::{_HEX}{{1,4}}){{1,3}})",
    "uri": f"https?://{_HOST}(?:/[A-Za-z0-9._/?=&+-]*)?",
    "uuid": _UUID % "[1-8]",
    "uuid4": _UUID % "4",
}
# In characters. A label of a host may have 63, and the name in an address 64.
LONGEST_OF_FORMAT = {"email": 64, "hostname": 63}
# pydantic's formats for bytes, paths and secrets take any text. zod's describe the pattern beside them.
UNRESTRICTED_FORMATS = ("binary", "path", "password", "starts_with", "ends_with", "includes")
