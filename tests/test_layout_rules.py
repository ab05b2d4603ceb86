"""Rules that keep the source easy to find one's way in."""

import ast
from collections import Counter

from support.files import ROOT

MODULES = [path for path in (ROOT / "dsfetch").rglob("*.py") if path.name != "__init__.py"]


def test_a_type_name_means_one_thing():
    names = Counter()
    for path in MODULES:
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                names[node.name.lstrip("_")] += 1
            elif isinstance(node, ast.Assign) and isinstance(alias := node.targets[0], ast.Name):
                names[alias.id] += alias.id[0].isupper() and not alias.id.isupper()

    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_but_the_commands_holds_many_modules():
    counts = Counter(path.parent.name for path in MODULES)

    assert {name for name, count in counts.items() if count > 17} <= {"commands"}
