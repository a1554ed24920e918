"""`pip install .` ignores the lock files, so the declared bounds must keep out a release that could break the code."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import files, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.installation import CHECKOUT

# These are used through modules or methods that look public, but that their documentation does not promise.
UNDOCUMENTED = {"uvicorn", "mcp", "django-allauth"}
PRIVATE_NAME = re.compile(r"_[a-z]\w*")
DEFINITION = re.compile(r"def (_[a-z]\w*)|self\.(_[a-z]\w*)(?::.*)? = ")
LOCKED = dict(re.findall(r"^([\w-]+)==(\S+)", (CHECKOUT / "requirements-dev.lock").read_text(), re.MULTILINE))


def read_project(folder):
    """Its requirements by name, and its modules."""
    settings = tomllib.loads((folder / "pyproject.toml").read_text())
    extras = (each for name, each in settings["project"]["optional-dependencies"].items() if name != "dev")
    requirements = [Requirement(line) for lines in (settings["project"]["dependencies"], *extras) for line in lines]
    packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    modules = [path for package in packages for path in (folder / package).rglob("*.py")]
    return {canonicalize_name(each.name): each for each in requirements}, modules


def allows_next_minor_release(requirements, library):
    locked = Version(LOCKED[library])
    return library not in requirements or f"{locked.major}.{locked.minor + 1}" in requirements[library].specifier


def borrowed_private_names(nodes, own_names):
    """Those that a module reaches through `super()`, or uses although the project does not define them."""
    attributes = (node for node in nodes if isinstance(node, ast.Attribute) and PRIVATE_NAME.fullmatch(node.attr))
    return {node.attr for node in attributes if node.attr not in own_names or ast.unparse(node.value) == "super()"}


def imported_packages(nodes):
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def private_names_defined_in(paths):
    sources = (path.read_text(encoding="utf-8") for path in paths if path.suffix == ".py")
    return {method or field for source in sources for method, field in DEFINITION.findall(source)}


@cache
def private_names_of(library):
    return private_names_defined_in(files(library))


@pytest.mark.parametrize("folder", [CHECKOUT, CHECKOUT / "client"], ids=["server", "client"])
def test_a_library_whose_private_names_are_used_is_held_to_its_minor_release(folder):
    (requirements, modules), libraries_of = read_project(folder), packages_distributions()
    own_names, unbounded = private_names_defined_in(modules), {}
    for module in modules:
        if "._" not in (source := module.read_text()):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        if not (names := borrowed_private_names(nodes, own_names)):
            continue
        imported = {canonicalize_name(each) for name in imported_packages(nodes) for each in libraries_of.get(name, ())}
        for library in imported & LOCKED.keys():
            if allows_next_minor_release(requirements, library) and (used := names & private_names_of(library)):
                unbounded[library, str(module.relative_to(CHECKOUT))] = used

    assert unbounded == {}


def test_a_library_whose_undocumented_parts_are_used_is_held_to_its_minor_release():
    requirements, _ = read_project(CHECKOUT)

    assert {library for library in UNDOCUMENTED if allows_next_minor_release(requirements, library)} == set()
