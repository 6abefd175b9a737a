"""The examples of the reference pages run, and their assertions hold."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / "numpy.md", *sorted(page for page in (DOCS / "operators").iterdir() if page.name != "README.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page):
    examples = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert examples
    names = {}
    for example in examples:
        assert "assert" in example or "import" in example
        exec(compile(example, page.name, "exec"), names)
