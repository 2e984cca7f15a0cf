import re
import tomllib

from huggingface_hub.utils import filter_repo_objects
from packaging.requirements import Requirement

from playground.serving.options import ServeOptions
from tests.support.servers import ROOT


def test_requirements_are_the_projects_dependencies_with_torch_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {r.name: r for r in map(Requirement, project["dependencies"])}
    listed = {r.name: r for r in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())}
    [pin] = listed.pop("torch").specifier
    assert pin.operator == "=="
    assert pin.version in declared.pop("torch").specifier
    assert listed == declared
    assert all(spec.operator == ">=" for requirement in listed.values() for spec in requirement.specifier)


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
