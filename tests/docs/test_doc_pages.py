import ast
import re
import subprocess
import sys
from itertools import pairwise
from urllib.parse import urlsplit

import nibabel
import numpy as np
import pytest
from catalog_examples import report_of
from docs.doc_pages import PAGES, ROOT, blocks, targets, tokens

from voxlint import checks
from voxlint.engine import registry

# The examples in findings.md are run by tests/checks/test_catalog.py.
WITH_SNIPPETS = [page for page in PAGES if page.name != "findings.md" and "python" in [b.info for b in blocks(page)]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the files that the pages name."""
    monkeypatch.chdir(tmp_path)
    for number, depth in enumerate((20, 24, 28)):
        label = np.zeros((48, 48, depth), np.uint8)
        label[10:20, 12:30, 5:15] = 1
        image = np.random.default_rng(number).normal(100.0 * label, 10).astype(np.int16)
        for name, voxels in (("ct", image), ("seg", label)):
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), f"{name}_{number}.nii.gz")
    return tmp_path


@pytest.fixture(autouse=True)
def forget_registered_rules():
    yield
    for cls in [cls for cls in registry.RULES if cls.__module__ == "__main__"]:
        del registry.RULES[cls]


def run_snippets(page, capsys):
    """Runs them in order, as one script. A text block holds what the snippet before it prints."""
    names = {"__name__": "__main__"}
    for block in blocks(page):
        if block.info == "python":
            capsys.readouterr()
            exec(compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec"), names)
            for name in [name for name in names if name.startswith("test_")]:
                names.pop(name)()
        elif block.info == "text":
            assert capsys.readouterr().out == block.content
    return names


@pytest.mark.parametrize("page", WITH_SNIPPETS, ids=lambda page: page.name)
def test_the_snippets_run_and_print_what_the_page_shows(page, folder, capsys):
    run_snippets(page, capsys)


def file_in(page, name):
    """The text of a block that the reader is to save as a file. It is not run with the snippets."""
    (block,) = (block for block in blocks(ROOT / "docs" / page) if block.info == f'python title="{name}"')
    return block.content


def rehearsal_of(program, folder, name="train.py"):
    (folder / name).write_text(program, encoding="utf-8")
    return subprocess.run([sys.executable, "-m", "voxlint", "run", name], capture_output=True, text=True)


def test_the_guide_to_predictions_shows_its_report_and_its_repair(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    (shown,) = (block.content for block in blocks(ROOT / "docs/predictions.md") if block.info == "console")
    program = file_in("predictions.md", "predict.py")
    assert f"$ voxlint run predict.py\n{rehearsal_of(program, folder, 'predict.py').stdout}" == shown
    assert rehearsal_of(program.replace('"img"', '"image"'), folder, "predict.py").stdout.startswith("OK")


def test_the_readme_shows_the_report_on_the_tutorials_program(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    (shown,) = (block.content for block in blocks(ROOT / "README.md") if block.info == "console")
    done = rehearsal_of(file_in("tutorial.md", "train.py"), folder)
    assert f"$ voxlint run train.py\n{done.stdout}" == shown, done.stderr


def test_the_tutorials_fixes_mend_its_program(folder):
    program = file_in("tutorial.md", "train.py")
    program = program.replace("optimiser.step()", "optimiser.step()\n        optimiser.zero_grad()")
    done = rehearsal_of(program.replace("(found * label).sum()", "2 * (found * label).sum()"), folder)
    assert (done.returncode, done.stdout.split()[:1]) == (0, ["OK"]), done.stdout + done.stderr


def test_the_check_on_the_architecture_page_tells_its_examples_apart(monkeypatch):
    source, module = file_in("architecture.md", "never_fires.py"), {}
    exec(source, module)
    find, checks_of = module["find"], checks._checks_of

    def with_new_check(kind):
        is_judged = issubclass(kind, checks.subject_of(find))
        return [*checks_of(kind), ("never-fires", find)] if is_judged else checks_of(kind)

    monkeypatch.setattr(checks, "_checks_of", with_new_check)
    _, bad, good = re.split(r"(?:Bad|Good):\s+", ast.get_docstring(ast.parse(source)))
    assert "never-fires" in [finding.code for finding in report_of(bad).findings]
    assert not report_of(good).findings


def anchors(page):
    headings = [text.content for opening, text in pairwise(tokens(page)) if opening.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = {urlsplit(target) for token in tokens(page) for target in targets(token)}
    for link in (link for link in links if not link.scheme):
        file = page.parent / link.path if link.path else page
        assert file.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(file), link.geturl()


def test_the_readme_lists_every_page_and_notebook():
    linked = {ROOT / target for token in tokens(ROOT / "README.md") for target in targets(token)}
    assert {*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")} <= linked
