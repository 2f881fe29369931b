"""The package is laid out as docs/architecture.md says."""

import re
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
