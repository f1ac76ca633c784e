"""The shape of the source tree. import-linter holds the layers and the interfaces."""

import ast
import graphlib
from collections import Counter

import pytest

from bittrue.discovery import table_of
from support.public_models import ROOT

PACKAGES = {"kernels": "bittrue", "service": "bittrue_service", "tests": "support"}
MODULES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path
    for top, package in PACKAGES.items()
    for path in (ROOT / top / package).rglob("*.py")
}


def imported_by(path):
    """Imports inside functions and for type checkers count too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                submodule = f"{node.module}.{each.name}"
                yield submodule if submodule in MODULES else node.module


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(path.parent for path in MODULES.values() if path.stem != "__init__")
    assert len(sizes) > 30
    assert {str(folder): size for folder, size in sizes.items() if size > 20} == {}


def test_no_files_import_each_other_in_a_circle():
    edges = {name: MODULES.keys() & set(imported_by(path)) for name, path in MODULES.items()}
    assert "bittrue.runtime.executor" in edges["bittrue.api.model"]
    graphlib.TopologicalSorter(edges).prepare()


@pytest.fixture
def package(tmp_path, monkeypatch, request):
    name = request.node.name
    (tmp_path / name / "forgotten").mkdir(parents=True)
    (tmp_path / name / "__init__.py").touch()
    (tmp_path / name / "first.py").write_text("TABLE = {'a': 1}")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / name


def test_a_folder_without_init_loses_no_entry(package):
    (package / "forgotten/second.py").write_text("TABLE = {'b': 2}")
    assert table_of(package.name, "TABLE") == {"a": 1, "b": 2}


def test_no_module_replaces_an_entry(package):
    (package / "second.py").write_text("TABLE = {'a': 2}")
    with pytest.raises(ValueError, match="declares 'a' twice"):
        table_of(package.name, "TABLE")
