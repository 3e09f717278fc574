"""The Python blocks of each page run from top to bottom, as a program of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run(script, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    run(script, tmp_path)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_page_lists_every_public_name():
    import tape

    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in tape.__all__ if not re.search(rf"`(tape\.)?{name}\b", text)] == []


def test_importing_tape_loads_only_numpy_and_optree(tmp_path):
    script = tmp_path / "imports.py"
    script.write_text("import sys, tape; print(*{name.partition('.')[0] for name in sys.modules})")
    assert {"scipy", "llvmlite", "jax", "safetensors", "fsspec", "pandas"}.isdisjoint(
        run(script, tmp_path).split()
    )


def test_the_digits_example_learns(tmp_path):
    accuracy = re.search(r"([\d.]+)%", run(ROOT / "examples" / "digits.py", tmp_path))
    assert float(accuracy[1]) >= 96
