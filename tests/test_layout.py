"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import graphlib
import re
from pathlib import Path

import grimp

import queuety

PACKAGE = Path(queuety.__file__).parent
STATEMENT = re.compile(r"\b(SELECT |INSERT (IGNORE )?INTO|UPDATE .* SET|DELETE (\w+ )?FROM|FORCE INDEX)")


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count too."""
    graph = grimp.build_graph("queuety", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 200


def test_sql_stays_in_db_and_in_modules_named_sql():
    with_sql = {
        path.relative_to(PACKAGE)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and STATEMENT.search(node.value)
    }
    assert Path("features/ordering/sql.py") in with_sql
    assert {path for path in with_sql if {"db", "sql", "sql.py"}.isdisjoint(path.parts)} == set()
