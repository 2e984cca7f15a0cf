import re
import tomllib
from importlib.metadata import version

import pytest
from huggingface_hub.utils import filter_repo_objects
from packaging.requirements import Requirement
from packaging.version import Version

from playground.serving.options import ServeOptions
from tests.support.servers import ROOT

WITH_A_CEILING = ("gradio", "huggingface-hub", "transformers")  # their private names are used


def test_requirements_are_the_projects_dependencies_with_torch_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {r.name: r for r in map(Requirement, project["dependencies"])}
    listed = {r.name: r for r in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())}
    [pin] = listed.pop("torch").specifier
    assert pin.operator == "=="
    assert pin.version in declared.pop("torch").specifier
    assert listed == declared
    for name, requirement in listed.items():
        operators = {spec.operator for spec in requirement.specifier}
        assert operators == ({">=", "<"} if name in WITH_A_CEILING else {">="}), name


@pytest.mark.parametrize("name", WITH_A_CEILING)
def test_a_ceiling_admits_no_later_minor_release_than_the_one_under_test(name):
    listed = map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())
    [allowed], installed = [r.specifier for r in listed if r.name == name], Version(version(name))
    assert installed in allowed
    assert f"{installed.major}.{installed.minor + 1}" not in allowed


def test_the_manual_lists_every_option_of_the_server():
    manual = (ROOT / "docs" / "deploying.md").read_text()
    table = "".join(line for line in manual.splitlines() if line.startswith("| `--"))
    assert [name for name in ServeOptions.model_fields if f"`--{name.replace('_', '-')}" not in table] == []


def test_the_manuals_upload_leaves_out_the_environment_and_secrets():
    [command] = re.findall(r"^hf upload .*", (ROOT / "docs" / "deploying.md").read_text(), re.MULTILINE)
    excluded = re.findall(r'--exclude "(.+?)"', command)
    needed = ["README.md", "app.py", "requirements.txt", ".gitignore", "assets/player/player.js"]
    private = [".env", ".venv/bin/python", ".venv/lib/torch/version.py", ".mypy_cache/3.11/cache.db"]
    assert list(filter_repo_objects(needed + private, ignore_patterns=excluded)) == needed
