import re
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from playground.serving.options import ServeOptions
from tests.support.servers import ROOT

WITH_A_CEILING = ("diffusers", "gradio", "transformers")  # their private names are used


def test_requirements_pin_the_projects_dependencies_within_its_ranges():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {r.name: r for r in map(Requirement, project["dependencies"])}
    listed = {r.name: r for r in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())}
    [pin] = listed.pop("torch").specifier
    assert pin.operator == "=="
    assert pin.version in declared.pop("torch").specifier
    assert listed.keys() == declared.keys()
    for name, requirement in declared.items():
        own, pinned = ({s.operator: s.version for s in one.specifier} for one in (requirement, listed[name]))
        assert own.keys() == ({">=", "<"} if name in WITH_A_CEILING else {">="}), name
        assert pinned[">="] in requirement.specifier, name
        assert "<" not in own or pinned["<"] == own["<"], name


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


def test_the_readmes_windows_lines_install_the_requirements_for_the_driver():
    [install] = re.findall(
        r"^\.venv\\Scripts\\python (.*) -r requirements.txt$", (ROOT / "README.md").read_text(), re.M
    )
    assert install == "-m uv pip install --torch-backend auto"
