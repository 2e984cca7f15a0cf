"""All of a rule's code and constants as plain data, to tell whether it has changed since an earlier run."""

import dis
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import uuid4

_PLAIN = (str, bytes, int, float, complex, type(None), type(...))
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_RECORDING = ("append", "extend", "add", "write")


def source_of(value: Any, within: tuple[int, ...] = ()) -> object:
    """It follows what the user's code refers to, and knows a library's code by its name alone.

    Compiled code is read, since a notebook's cell has no file and a file may have changed since its import.
    """
    if isinstance(value, _PLAIN):
        return value
    if id(value) in within:
        return "itself"
    inner = partial(source_of, within=(*within, id(value)))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [inner(constant) for constant in value.co_consts]
    if isinstance(value, ModuleType | FunctionType | type) and _is_a_library(value):
        return getattr(value, "__module__", None), getattr(value, "__qualname__", value.__name__)
    if isinstance(value, FunctionType):
        return inner([value.__code__, value.__defaults__, value.__kwdefaults__, dict(_inputs(value))])
    if isinstance(value, ModuleType | type):
        return inner({name: part for name, part in vars(value).items() if _is_its_own(name, part)})
    if isinstance(value, Mapping | list | tuple):
        return [inner(part) for part in (value.items() if isinstance(value, Mapping) else value)]
    if isinstance(value, set | frozenset):
        return sorted(ascii(inner(part)) for part in value)
    if parts := _parts_of(value):
        return inner(parts)
    try:
        return pickle.dumps(value)
    except Exception:  # what cannot be read cannot be proven the same
        return uuid4().hex


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if hasattr(value, "__wrapped__"):  # a cached function, or a static method
        return [value.__wrapped__]
    if hasattr(value, "tolist"):  # a tensor's pickle holds its address
        return [value.tolist()]
    return [] if _is_a_library(type(value)) or not hasattr(value, "__dict__") else [type(value), vars(value)]


def _inputs(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The outer names that it reads. Those that it only counts or logs with decide nothing."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    outer = function.__globals__ | {name: cell.cell_contents for name, cell in cells if _is_filled(cell)}
    steps = list(_instructions(function.__code__))
    for step, following in pairwise(steps):
        reads = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval in outer
        if reads and following.argval not in _RECORDING:
            yield step.argval, outer[step.argval]


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_its_own(name: str, part: Any) -> bool:
    return not name.startswith(("__", "_abc")) or inspect.isfunction(part)


def _is_a_library(value: ModuleType | FunctionType | type) -> bool:
    if isinstance(value, FunctionType):
        return getattr(inspect.unwrap(value), "__code__", value.__code__).co_filename.startswith(_LIBRARIES)
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    package = name.partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return package in (*sys.stdlib_module_names, "playground") or file.startswith(_LIBRARIES)
