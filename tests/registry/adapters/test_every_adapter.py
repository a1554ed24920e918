"""What no adapter may lack. Its tests and pages are read as text, so this holds whichever tests are run."""

import ast
import re
import tomllib

import pytest

from registry.adapters import adapter_names, adapter_summary
from registry.adapters.base import AdapterSettings
from tests.support.installation import CHECKOUT

DOCS = CHECKOUT / "docs/adapters"


@pytest.fixture(scope="module")
def subjects():
    """The `adapter` of each test class that derives from `Contract`."""
    sources = (path.read_text() for path in (CHECKOUT / "tests").rglob("*.py"))
    classes = (node for text in sources if "Contract" in text for node in ast.parse(text).body)
    return {
        ast.literal_eval(line.value)
        for node in classes
        if isinstance(node, ast.ClassDef) and any("Contract" in ast.unparse(base) for base in node.bases)
        for line in node.body
        if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "adapter"
    }


@pytest.mark.parametrize("name", adapter_names())
def test_it_is_a_subject_of_the_contract_suite(subjects, name):
    assert name in subjects


@pytest.mark.parametrize("name", adapter_names())
def test_it_has_a_page_with_an_example_and_a_row_that_names_its_extra(name):
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    row = re.search(rf"^\| \[`{name}`]\({name}\.md\) \|.*\|(.*)\|$", (DOCS / "README.md").read_text(), re.MULTILINE)

    assert f"adapter: {name}" in (DOCS / f"{name}.md").read_text()
    assert row and (f"`{name}`" in row[1]) == (name in extras)
    assert adapter_summary(name)


@pytest.mark.parametrize("name", adapter_names())
def test_its_checks_are_kept_apart_from_its_sending(name):
    def methods(module):
        nodes = ast.walk(ast.parse((CHECKOUT / "registry/adapters" / name / module).read_text()))
        return {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}

    assert "execute" in methods("adapter.py") - methods("settings.py")
    assert methods("adapter.py").isdisjoint(vars(AdapterSettings))
