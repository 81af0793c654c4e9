"""pyproject.toml, held against what the code imports."""

import ast
import functools
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OURS = {"reconciler", "fakes", "tests", "bench", "dev"}


@functools.cache
def providers():
    """The distribution of each installed module. A namespace, like `opentelemetry`, has none."""
    found = {}
    for distribution in distributions():
        name = canonicalize_name(distribution.name)
        for file in distribution.files or ():
            if file.suffix in (".py", ".so"):
                module = ".".join([*file.parts[:-1], file.name.partition(".")[0]])
                found[module.removesuffix(".__init__")] = name
    return found


def provider(name):
    while name not in providers() and "." in name:
        name = name.rpartition(".")[0]
    return providers().get(name, name)


def imported(folder):
    names = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    free = OURS | sys.stdlib_module_names
    return {provider(name) for name in names if name.partition(".")[0] not in free}


def declared(*extras):
    lines = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"] + lines}


def test_the_service_declares_exactly_the_packages_that_it_imports():
    assert imported("reconciler") == declared()


@pytest.mark.parametrize("folder", ["fakes", "tests", "bench"])
def test_the_extras_declare_the_rest(folder):
    # kopf runs in a virtualenv of its own, from requirements/bench.txt.
    assert imported(folder) - declared("demo", "test") - {"kopf"} == set()


def test_the_lock_file_satisfies_every_range():
    lines = (ROOT / "requirements" / "runtime.txt").read_text().splitlines()
    pins = dict(line.partition(" ;")[0].split("==") for line in lines)
    wanted = map(Requirement, PROJECT["dependencies"])
    assert [each for each in wanted if pins[each.name] not in each.specifier] == []
