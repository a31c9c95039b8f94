"""The vignettes and the manual's examples run, and the manual's links and API are complete."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import survquant as sq

PROJECT_ROOT = Path(__file__).parents[1]
VIGNETTE_PATHS = sorted(PROJECT_ROOT.glob("vignettes/*.py"))
PAGE_PATHS = [
    PROJECT_ROOT / "README.md",
    *sorted(PROJECT_ROOT.glob("docs/*.md")),
    *sorted(PROJECT_ROOT.glob("docs/methods/*.md")),
]
PYTHON_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)")
HEADING_PATTERN = re.compile(r"^#+ (.*)", re.MULTILINE)
EXAMPLE_PATTERN = re.compile(r"```python\n(.*?)```\s*```text\n(.*?)```", re.DOTALL)
DECIMAL_PATTERN = re.compile(r"-?\d+\.\d+")


def format_page_id(path):
    return path.relative_to(PROJECT_ROOT).as_posix()


def list_anchors(path):
    """Return the anchors that GitHub and MyST derive from the headings of a page."""
    headings = HEADING_PATTERN.findall(path.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize("path", VIGNETTE_PATHS, ids=lambda path: path.stem)
def test_vignette_prints_summary_and_creates_figure(path, capsys):
    runpy.run_path(str(path))
    assert "No. observations" in capsys.readouterr().out
    assert plt.get_fignums()


def test_readme_example_prints_documented_output(capsys):
    readme = (PROJECT_ROOT / "README.md").read_text(encoding="utf-8")
    code, expected = EXAMPLE_PATTERN.search(readme).groups()
    exec(code, {})
    actual = capsys.readouterr().out
    assert DECIMAL_PATTERN.sub("", actual).split() == DECIMAL_PATTERN.sub("", expected).split()
    expected_numbers = [float(text) for text in DECIMAL_PATTERN.findall(expected)]
    actual_numbers = [float(text) for text in DECIMAL_PATTERN.findall(actual)]
    assert actual_numbers == pytest.approx(expected_numbers, rel=0.01, abs=1.1e-3)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize(
    "path",
    [path for path in PAGE_PATHS if "```python" in path.read_text(encoding="utf-8")],
    ids=format_page_id,
)
def test_python_blocks_run_in_order(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = path.read_text(encoding="utf-8")
    blocks = list(PYTHON_BLOCK_PATTERN.finditer(text))
    assert len(blocks) == text.count("```python")
    namespace = {"__name__": "__main__"}
    for block in blocks:
        # The padding makes a traceback's line numbers those of the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(path), "exec"), namespace)


@pytest.mark.parametrize("path", PAGE_PATHS, ids=format_page_id)
def test_relative_links_resolve(path):
    for filename, anchor in RELATIVE_LINK_PATTERN.findall(path.read_text(encoding="utf-8")):
        target = path.parent / filename if filename else path
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), f"{filename}#{anchor}"


def test_api_page_lists_every_public_name():
    text = (PROJECT_ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(sq.__all__) <= set(re.findall(r"\.\. auto\w+:: (?:survquant\.)?(\w+)", text))
