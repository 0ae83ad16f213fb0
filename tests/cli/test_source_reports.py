"""Findings in source files: their marked lines, their paths, SARIF and the folder's page."""

import json
import re

import pytest

HEAD = 'import monai.transforms as T\nkeys = ["image", "label"]\nload = T.LoadImaged(keys, ensure_channel_first=True)\n'
BLURRED = HEAD + 'steps = T.Compose([\n\tload,\n\tT.Resized(keys, (8, 8, 8), mode="trilinear"),\n])\n'
REMOVED = HEAD + "steps = T.Compose([T.LoadImaged(keys), T.AddChanneld(keys)])\n"


@pytest.fixture
def folder(project):
    project("work/a b/train.py", BLURRED)
    project("work/z/train.py", REMOVED)


def test_the_argument_or_the_call_is_marked(voxlint, project, folder):
    project("long.py", BLURRED.replace('8), mode="trilinear"', f'8),\n  {" " * 99}mode="area"'))
    out = voxlint("check").out
    assert '  6 | T.Resized(keys, (8, 8, 8), mode="trilinear"),\n    | ' + " " * 27 + "^" * 16 + "\n" in out
    assert "T.AddChanneld(keys)])\n    | " + " " * 39 + "^" * 19 + "\n" in out
    assert "  6 | T.Resized(keys, (8, 8, 8),\n  7 | ..." in out and max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize("kind", ["json", "html", "md", "github", "sarif"])
@pytest.mark.parametrize("start", ["work", "elsewhere"])
def test_paths_within_the_project_are_kept_and_no_others(voxlint, folder, tmp_path, monkeypatch, kind, start):
    (tmp_path / start).mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / start)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    out = voxlint("check", str(tmp_path / "work"), "--format", kind).out
    assert "z/train.py" in out and "work/" not in out and tmp_path.name not in out


def test_sarif_gives_rules_and_regions(voxlint, folder, project):
    project("work/lazy.py", BLURRED.replace('"trilinear"', '("area", "nearest")').replace("\n])", "\n], lazy=True)"))
    assert voxlint("check", "-o", "log.sarif").status == 1
    with open("log.sarif") as file:
        (run,) = json.load(file)["runs"]
    blurred, lazy, removed = run["results"]
    assert [run["tool"]["driver"]["rules"][each["ruleIndex"]]["id"] for each in (blurred, removed)] == [
        "interpolated-label",
        "removed-transform",
    ]
    assert blurred["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "work/a%20b/train.py"},
        "region": {"startLine": 6, "startColumn": 29, "endColumn": 45},
    }
    assert (blurred["level"], removed["level"]) == ("warning", "error") and "{{'label'" in lazy["message"]["text"]


def test_the_page_lists_files_with_errors_first_and_nothing_of_data(voxlint, folder):
    page = voxlint("check", "--format", "html").out.partition("<body>")[2]
    assert re.findall(r'<h2 id="file-\d">(.*?)<', page) == ["work/z/train.py", "work/a b/train.py"]
    assert "line 6" in page and "<mark>mode=&#34;trilinear&#34;</mark>" in page
    assert not re.search(r"(?i)\b(case|data|memory|example)", page)


def test_a_shared_page_stars_the_literals_of_a_line(voxlint, project):
    hidden = "anti_aliasing=bool('<b>SMITH' * 19540312 * 0), mode"
    project("train.py", BLURRED.replace("mode", hidden).replace('"),', '"), "JONES" and load,  # DOE'))
    shared, whole = (voxlint("check", "--format", "html", flag).out for flag in ("--redact", "--no-redact"))
    assert "T.Resized(keys, (8, 8, 8)" in shared and "<b>SMITH" not in whole
    assert all(word in whole and word not in shared for word in ("SMITH", "19540312", "JONES", "DOE"))
