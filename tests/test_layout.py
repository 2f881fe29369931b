"""The package is laid out as docs/architecture.md says."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def layers():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = re.search(r"^fastgda/\n((?:  .*\n)+)", page, re.M)[1].splitlines()
    names = (re.findall(r"(\w+)(?:/|\.py)", re.split(r"\s{2,}", row.strip())[0]) for row in rows)
    return {name: depth for depth, row in enumerate(names) for name in row}


def test_every_part_is_listed_and_imports_run_downwards():
    depth, parts, upwards = layers(), set(), set()
    for file in (ROOT / "fastgda").rglob("*.py"):
        part = file.relative_to(ROOT / "fastgda").parts[0].removesuffix(".py")
        if not part.startswith("__"):
            parts.add(part)
            code = file.read_text(encoding="utf-8")
            imported = re.findall(r"from fastgda\.(\w+)", code)
            upwards |= {(part, other) for other in imported if depth[other] < depth[part]}
    assert parts == depth.keys() and not upwards


def test_no_modules_import_each_other_even_late_or_for_types():
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / "fastgda").rglob("*.py")
    }

    def imported(file):
        for node in ast.walk(ast.parse(file.read_bytes())):
            for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                whole = f"{node.module}.{name.name}" if hasattr(node, "module") else name.name
                yield whole if whole in files else getattr(node, "module", whole)

    graph = {module: set(imported(file)) & files.keys() for module, file in files.items()}
    assert len([*TopologicalSorter(graph).static_order()]) == len(files)  # a cycle raises
