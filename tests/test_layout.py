"""What keeps the package readable."""

import ast
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "gradaudit"


def test_few_modules_stand_outside_the_layers():
    assert len(list(PACKAGE.glob("*.py"))) <= 5


def test_the_judging_code_names_its_numbers():
    unnamed = {
        f"{path.name}:{node.lineno}:{node.col_offset}"
        for path in [*PACKAGE.glob("judge/**/*.py"), *PACKAGE.glob("checks/**/*.py")]
        for function in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(function, ast.FunctionDef | ast.Lambda)
        for node in ast.walk(function)
        if isinstance(node, ast.Constant) and type(node.value) in (int, float) and node.value not in (0, 1, 2, 0.5)
    }
    assert len(unnamed) <= 30, sorted(unnamed)


@pytest.mark.slow
def test_the_tests_of_the_judge_need_no_framework():
    # With None in its place, importing a module raises. The slow tests are only imported.
    code = (
        "import sys, pytest; sys.modules.update(dict.fromkeys(['tensorflow', 'keras', 'torch', 'jax']));"
        "sys.exit(pytest.main(['-q', '-p', 'no:cacheprovider',"
        "'-k', 'test_reasons or test_differences', 'tests/judge']))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout


def test_one_module_sets_verdicts():
    def sets_one(node):
        if isinstance(node, ast.Call):
            return getattr(node.func, "id", "") in ("Result", "Gradient")
        return isinstance(node, ast.Attribute) and node.attr == "verdict" and isinstance(node.ctx, ast.Store)

    trees = {path.name: ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}
    assert {name for name, tree in trees.items() if any(map(sets_one, ast.walk(tree)))} == {"result.py", "causes.py"}
