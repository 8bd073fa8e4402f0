"""The manual's code blocks and the examples run, and every public name is documented."""

import inspect
import re
import subprocess
import sys

import matplotlib
import pytest

import curvexp as cx
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(block, str(page), "exec"), namespace)
    for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / link).exists(), link


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_quickstart():
    output = subprocess.check_output([sys.executable, ROOT / "examples/quickstart.py"], text=True)
    assert output.count("Bayesian predictive") == 3
    # Rao's MLE is 0.6268215, which gives the first class (2 + u) / 4.
    assert "0.6567053" in output


def test_public_names_have_docstrings():
    modules = [value for value in map(vars(cx).get, cx.__all__) if inspect.ismodule(value)]
    for module in [cx, *modules]:
        for name in set(module.__all__) - {"__version__"}:
            thing = getattr(module, name)
            assert inspect.getdoc(thing), name
            for member in dir(thing) if inspect.isclass(thing) else ():
                value = inspect.getattr_static(thing, member)
                if not member.startswith("_") and (
                    inspect.isfunction(value) or isinstance(value, property)
                ):
                    assert inspect.getdoc(getattr(thing, member)), f"{name}.{member}"


def test_importing_loads_nothing_heavy():
    script = "import sys, curvexp; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "pandas", "matplotlib", "sklearn", "tqdm"} & set(loaded)
