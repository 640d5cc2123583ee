"""Run the Python in the README and the docs, and check what it prints.

With FASTOLS_UPDATE_DOCS=1, rewrite the printed outputs and the pictures instead. A page's picture
``images/NAME.png`` is the ``NAME.png`` that its code saves.
"""

import importlib.util
import os
import re
from pathlib import Path

import pytest
from PIL import Image

from tests.support import DATA, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
UPDATING = os.environ.get("FASTOLS_UPDATE_DOCS") == "1"
EXAMPLE = re.compile(
    r"(?:^<!-- needs: (?P<needs>[\w.]+) -->\s*)?"
    r"^```python\n(?P<code>.*?)^```$"
    r"(?:\s*^```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
PICTURE = re.compile(r"!\[[^\]]*\]\(([^):]+)\)")


def tidied(output):
    return "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())


def run_examples(page, text, capsys):
    """The page's text, with the outputs that its examples give now."""
    namespace = {"__name__": "__main__"}

    def run(example):
        if example["needs"] and importlib.util.find_spec(example["needs"]) is None:
            return example[0]
        padding = "\n" * text.count("\n", 0, example.start("code"))  # For true line numbers.
        exec(compile(padding + example["code"], str(page), "exec"), namespace)
        printed = tidied(capsys.readouterr().out)
        if example["output"] is None or printed == tidied(example["output"]):
            return example[0]
        return text[example.start() : example.start("output")] + printed + "```"

    return EXAMPLE.sub(run, text)


def store_picture(drawn, target):
    """A palette makes the file a third of the size."""
    target.parent.mkdir(exist_ok=True)
    with Image.open(drawn) as picture:
        picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(target, optimize=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_what_its_code_gives(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "data").symlink_to(DATA)
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    current = run_examples(page, text, capsys)
    for link in PICTURE.findall(text):
        if UPDATING and (drawn := Path(Path(link).name)).exists():
            store_picture(drawn, page.parent / link)
        assert (page.parent / link).exists()
    if UPDATING:
        page.write_text(current, "utf-8")
    else:
        assert text == current, "If the change is right, run this with FASTOLS_UPDATE_DOCS=1."


def test_a_stale_output_is_noticed_and_a_block_that_needs_more_is_skipped(capsys):
    skipped = "<!-- needs: no_such_module -->\n```python\n1 / 0\n```\n"
    text = skipped + "```python\nx = 2\n```\n\n```python\nprint(x)\n```\n\n```text\n{}\n```\n"
    assert run_examples("page", text.format(1), capsys) == text.format(2)
