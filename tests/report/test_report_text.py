import io
import re

import monai.transforms as T
import pytest
from report.report_makers import built, case, crowded, finding, marked_up
from rich.cells import cell_len

from voxlint import Spec, check_pipeline
from voxlint.model.step import Step
from voxlint.report.formats import render, show


def underlined(text, step):
    """What the carets under a step's row point at, and the heading of that column."""
    lines = text.splitlines()
    row = next(n for n, line in enumerate(lines[:-1]) if re.match(rf" *{step}  ", line) and "^" in lines[n + 1])
    start, end = re.search(r"\^+", lines[row + 1]).span()
    header = next(line for line in reversed(lines[:row]) if line.lstrip().startswith("step"))
    return lines[row][start:end], header[start:].split()[0]


def test_the_founding_fault_is_underlined_in_the_masks_column(founding_report):
    text = str(founding_report)
    assert text.startswith("FAIL  1 error")
    assert underlined(text, 4) == ("untouched", "tumor")
    assert re.search(r"step +t2, dwi, adc +tumor +image\n", text)
    assert re.search(r"output +1x64x64 +1x1[46]0x1[46]0 +3x64x64\n", text)
    assert "tumor: label" in text


def test_a_case_that_raises_fails_in_its_cell_and_has_no_output():
    steps = [T.LoadImaged("ct", ensure_channel_first=True), T.Resized("ct", (8, 8, 8), mode="bicubic"), T.Flipd("ct")]
    text = str(check_pipeline(steps, ["ct"], [{"ct": Spec((16, 16, 16))}]))
    assert underlined(text, 1) == ("fails", "ct")
    assert "  output" not in text


def test_a_key_that_a_later_step_makes_is_not_underlined():
    keys = ["t1", "t2", "label"]
    steps = [T.LoadImaged(keys, ensure_channel_first=True), T.Flipd(keys[:2], 0), T.ConcatItemsd(keys[:2], "image")]
    text = str(check_pipeline(steps, keys, [dict.fromkeys(keys, Spec((16, 16, 16)))]))
    assert "untouched" in text
    assert "absent" not in text


def test_a_finding_reads_as_message_evidence_exception_and_fix():
    fault = finding("'a' skips", details=("a   ends at 1", "bc  ends at 2"), raises="stack expects", fix="add 'a'")
    assert str(built([fault])).endswith(
        "error[some-code]  'a' skips\n  a   ends at 1\n  bc  ends at 2\n  will raise: stack expects\n  fix: add 'a'"
    )


def test_thirty_steps_by_eight_keys_fit_80_columns_and_lose_nothing():
    report = crowded()
    text = str(report)
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"sequence_number_{n}" in text for n in range(8))
    assert all(f"x{96 + index}" in text for index in range(1, 30))
    assert text.count("^^^^^^^^^") == 1
    assert "(probed)" in text
    assert "(not analysed)" in text


def test_wide_characters_keep_the_columns_straight():
    keys = ("画像" * 4, "b")
    step = Step(0, "Resized", keys, keys, {keys[0]: (1, 8, 8), "b": (1, 9, 9)}, "rule")
    lines = str(built([finding("画像 " * 40)], steps=[step])).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert cell_len(lines[2][: lines[2].index("b")]) == lines[4].index("1x9x9")


def test_a_fault_without_a_key_underlines_the_step():
    report = built([finding(step=0)], steps=[Step(0, "ScaleIntensityd", (), (), {}, "unknown")])
    assert underlined(str(report), 0) == ("ScaleIntensityd", "step")


def test_a_partial_verdict_says_what_was_not_checked():
    text = str(built([], [case("/a.nii")], [Step(0, "Odd", (), (), {}, "unknown")], unchecked=["voxel values"]))
    assert text.startswith("PARTIAL  no errors or warnings; 1 step (1 not analysed), 1 case")
    assert text.endswith("not checked:\n  voxel values")


def test_findings_beyond_the_limit_are_counted():
    text = str(built([finding(f"fault {n}") for n in range(130)]))
    assert "130 errors" in text
    assert "and 30 more findings" in text


def test_a_bare_assert_shows_the_first_finding(founding_report):
    with pytest.raises(AssertionError, match=r"1 error.*error\[[a-z-]+\] 'tumor'"):
        assert founding_report


def test_a_terminal_gets_colour_and_the_same_words(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    reports, terminal, pipe = [marked_up(), crowded()], Terminal(), io.StringIO()
    show(reports, terminal)
    show(reports, pipe)
    assert "\x1b[1;31m" in terminal.getvalue()
    assert re.sub(r"\x1b\[[\d;]*m", "", terminal.getvalue()) == pipe.getvalue() == render(reports)
    assert r"[bold red]x[/]\x1b[2J\n" in pipe.getvalue()
