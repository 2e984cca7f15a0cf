import tomllib

from packaging.requirements import Requirement

from tests.servers import ROOT


def test_requirements_are_the_projects_dependencies_with_torch_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {r.name: r for r in map(Requirement, project["dependencies"])}
    listed = {r.name: r for r in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())}
    [pin] = listed.pop("torch").specifier
    assert pin.operator == "=="
    assert pin.version in declared.pop("torch").specifier
    assert listed == declared
    assert all(spec.operator == ">=" for requirement in listed.values() for spec in requirement.specifier)
