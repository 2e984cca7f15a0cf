"""Finds the files in assets/, which lies beside the package in a checkout and inside it in the wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent / "assets"


def asset_path(name: str) -> Path:
    return _ASSETS / name


def asset(name: str) -> str:
    return asset_path(name).read_text(encoding="utf-8")
