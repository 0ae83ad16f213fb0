import csv
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from report.report_makers import MARKUP, built, case, crowded, finding, marked_up

from voxlint.model.case import Input, Role
from voxlint.model.header import VoxelSummary
from voxlint.model.step import Step
from voxlint.report import survey
from voxlint.report.charts import outliers
from voxlint.report.content import Memory
from voxlint.report.formats import FORMATS, render
from voxlint.report.table import table_of


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def markdown_as_html(report):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render([report], "md"))


@pytest.mark.parametrize("text", [MARKUP, "`a` _b_ ~~c~~ ![d](e) &amp; \\", "# a", "- a", "1. a", "</td>\"'"])
@pytest.mark.parametrize("view", [lambda r: r._repr_html_(), lambda r: render([r], "html"), markdown_as_html])
def test_markup_stays_text(view, text):
    parsed = Parsed(view(marked_up(text)))
    assert parsed.tags == Parsed(view(marked_up("plain"))).tags
    assert text.encode("unicode_escape").decode().replace("\\\\", "\\") in parsed.text


@pytest.mark.parametrize("format", FORMATS)
def test_no_control_character_gets_through(format):
    output = render([marked_up(MARKUP + "\udcff")], format)
    assert all(line.isprintable() for line in output.split("\n"))
    assert "\n::error::y" not in output


def test_annotations_are_escaped_and_located():
    places = (f"{Path.cwd()}/src/a,b.py:12", "train::transforms::3")
    steps = [Step(n, "Resized", (), (), {}, "rule", location=place) for n, place in enumerate(places)]
    findings = [finding("100%", step=0, details=("more",)), finding(step=1, severity="note")]
    assert render([built(findings, steps=steps, title="a: b")], "github").splitlines() == [
        "::error file=src/a%2Cb.py,line=12,title=a%3A b%3A some-code::100%25%0Amore%0Aat: a,b.py:12%0Afix: mend it",
        "::notice title=a%3A b%3A some-code::it breaks%0Aat: train::transforms::3%0Afix: mend it",
        "voxlint: 1 error and 1 note",
    ]


def test_a_config_id_after_the_line_does_not_hide_the_place():
    step = Step(0, "Resized", (), (), {}, "rule", location="configs/train.json:40 (train::transforms::3)")
    assert render([built([finding(step=0)], steps=[step])], "github").startswith(
        "::error file=configs/train.json,line=40,"
    )


def test_json_holds_findings_steps_and_bad_cases(audit_report, tmp_path):
    document = json.loads(audit_report.save(tmp_path / "report.json").read_text())
    assert (document["schema_version"], document["ok"]) == (1, False)
    assert (document["findings"][0]["severity"], document["findings"][0]["cases"]) == ("error", [3])
    (pipeline,) = document["pipelines"]
    assert pipeline["steps"][1]["shapes"]["image"][:3] == [1, 16, 16]
    assert pipeline["bad_cases"] == [{"case": 3, "files": {"image": ["p3/image.nii.gz"], "label": ["p3/label.nii.gz"]}}]


def test_json_gives_ranges_and_ties_findings_to_their_pipeline():
    document = json.loads(render([built(), crowded()], "json", redact=False))
    assert document["findings"][0]["pipeline"] == 1
    assert document["pipelines"][1]["steps"][1]["shapes"]["sequence_number_1"] == [1, {"min": 96, "max": 512}, 97]


def test_in_a_notebook_the_findings_precede_a_long_table(founding_report):
    views = (crowded()._repr_html_(), founding_report._repr_html_())
    assert [view.index("<b>fix:") < view.index("<table") for view in views] == [True, False]


def test_csv_has_a_row_per_case(audit_report):
    rows = list(csv.DictReader(io.StringIO(render([audit_report], "csv"))))
    assert [row["status"] for row in rows] == ["clean"] * 3 + ["error"] + ["clean"] * 4
    geometry = [rows[3][f"image {column}"] for column in ("file", "shape", "spacing", "orientation")]
    assert geometry == ["p3/image.nii.gz", "24x24x5", "1x1x1", "RAS"]


def test_the_bad_and_clean_lists_are_the_samples_as_given(audit_report, tmp_path):
    samples = list(audit_report.subject.samples)
    assert (audit_report.bad_cases, audit_report.clean_cases) == ([3], [0, 1, 2, 4, 5, 6, 7])
    assert audit_report.clean_samples() == samples[:3] + samples[4:]
    assert json.loads(audit_report.save_cases(tmp_path / "a.json", "clean").read_text()) == samples[:3] + samples[4:]
    with audit_report.save_cases(tmp_path / "b.csv", "bad").open() as file:
        assert list(csv.DictReader(file)) == [samples[3]]


def test_a_note_makes_no_case_bad():
    assert built([finding(severity="note", cases=(0,))], [case("/a.nii")]).clean_cases == [0]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@SUM(A1)", " =1"])
def test_csv_cells_are_not_formulas(text, tmp_path):
    report = built([], [case(f"/data/{text}", key=text)], samples=[{text: Path(text), "age": np.int64(-1)}])
    assert report.save_cases(tmp_path / "a.csv", "clean").read_text() == f"'{text},age\n'{text},-1\n"
    header, row = csv.reader(io.StringIO(render([report], "csv", redact=False)))
    _, shared_row = csv.reader(io.StringIO(render([report], "csv")))
    assert (header[3], row[3], shared_row[3]) == (f"'{text} file", f"/data/{text}", f"'{text}")


def test_what_cannot_be_written_is_refused_before_a_file_is_made(tmp_path):
    report = built([], [case("/a.nii")], samples=[{"image": np.zeros((4, 4))}])
    for name in ("a.json", "a.csv"):
        with pytest.raises(ValueError, match="type ndarray"):
            report.save_cases(tmp_path / name, "clean")
    with pytest.raises(ValueError, match="'bad' or 'clean'"):
        report.save_cases(tmp_path / "a.csv", "good")
    with pytest.raises(ValueError, match=r"end its name with \.html"):
        report.save(tmp_path / "a.pdf")
    with pytest.raises(ValueError, match="not a report format"):
        render([report], "xml")
    assert not list(tmp_path.iterdir())


def varied(**odd):
    cases = [case(f"/data/sub-{n}/anat/ct.nii", (64, 64, 100 + n), (1, 1, 2)) for n in range(40)]
    return [odd.get(f"n{n}", each) for n, each in enumerate(cases)]


def test_plots_mark_what_they_explain_and_name_the_case():
    cases = varied(
        n3=case("/data/thin.nii", (64, 64, 90), (1, 1, 2)),
        n7=case("/data/metres.nii", spacing=(1, 1, 0.002), shape=(64, 64, 120)),
        n9=case("/data/mirrored.nii", spacing=(-1, 1, 2), shape=(64, 64, 120)),
    )
    findings = [
        finding(code="crop-too-large", keys=("image",), cases=(3,)),
        finding(code="bad-voxels", keys=("image",), cases=(39,)),  # the deepest case, which is not why
        finding(code="crop-too-large", keys=("image",), cases=(20,)),  # of a usual depth
        finding(code="batch-size", keys=("image",), cases=tuple(range(39)), of_pipeline=True),
    ]
    (section,) = survey.sections(built(findings, cases))
    assert section.unusual == {7: ["spacing on axis 2 is 0.002"], 9: ["orientation is LAS"]}
    assert section.alike[:2] == ["size on axis 0 is 64", "size on axis 1 is 64"]
    depth, spacing, orientation = section.charts
    assert (depth.bad, spacing.bad, orientation.bad) == ({3: 90}, {}, {})
    assert [bar.bad for bar in depth.bars] == [{3: 90}] + [{}] * 24
    assert sum(int(bar.amount) for bar in depth.bars) == 40
    assert [(bar.label, bar.amount, bar.unusual) for bar in orientation.bars] == [
        ("RAS", "39", {}),
        ("LAS", "1", {9: "LAS"}),
    ]
    assert "case 3\xa0(90)" in Parsed(render([built(findings, cases)], "html")).text


def test_a_small_outlier_is_caught_among_widely_spread_sizes():
    assert outliers({n: 80 + 4 * n for n in range(100)} | {5: 12, 6: 3000}) == {5, 6}


def test_keys_that_differ_only_in_their_origin_or_a_missing_file_share_their_plots():
    cases = varied()
    for n, each in enumerate(cases):
        header = each.inputs["image"].header
        moved = header._replace(affine=(*header.affine[:3], 30.0, *header.affine[4:]))
        each.inputs["label"] = Input(("/data/label.nii",), moved if n else None)
    assert [section.keys for section in survey.sections(built([], cases))] == [["image", "label"]]


def listed_cases(report, **options):
    items = re.findall(r"(?s)<li><b>(.*?)</li>", render([report], "html", **options))
    return [" ".join(Parsed(item).text.split()) for item in items]


def test_the_page_lists_every_case_with_its_reason_and_the_file_at_fault():
    lost = {n: Input((f"/data/sub-{n}/anat/label.nii",), None) for n in range(30)}
    cases = [c._replace(inputs={**c.inputs, "label": lost[n]}) if n in lost else c for n, c in enumerate(varied())]
    fault = finding(keys=("image", "label"), cases=tuple(lost), reasons={n: ("label", f"lacks {n}") for n in lost})
    assert listed_cases(built([fault], cases)) == [f"case {n} label lacks {n}" for n in lost]
    assert listed_cases(built([fault], cases), redact=False) == [
        f"case {n} sub-{n}/anat/label.nii lacks {n}" for n in lost
    ]
    assert listed_cases(built([replace(fault, reasons={})], cases), redact=False)[1] == "case 1 sub-1/anat/label.nii"
    reasons = json.loads(render([built([fault], cases)], "json"))["findings"][0]["reasons"]
    assert reasons[29] == {"case": 29, "key": "label", "reason": "lacks 29"}


def test_a_fault_of_the_pipeline_singles_out_no_case_but_makes_all_bad():
    report = built([finding(cases=(39,)), finding(cases=tuple(range(39)), of_pipeline=True)], varied())
    assert listed_cases(report) == ["case 39"]
    assert "40 cases, 1 singled out" in str(report)
    assert report.bad_cases == list(range(40))


def test_each_split_counts_its_steps_and_cases_from_0():
    cases = [each._replace(split="validation" if n >= 30 else "training") for n, each in enumerate(varied())]
    steps = [Step(n, "Flip", (), (), {}, "rule", split=cases[15 * n].split) for n in range(3)]
    report = built([finding(step=2, cases=(32,))], cases, steps)
    assert listed_cases(report) == ["validation case 2"]
    rows = [(row.heading, row.number, row.faults) for row in table_of(report).rows]
    assert rows == [("training", "0", ()), ("", "1", ()), ("validation", "0", (0,))]
    assert json.loads(render([report], "json"))["pipelines"][0]["bad_cases"][0]["split"] == "validation"


def test_a_finding_without_a_step_is_placed_at_its_pipeline():
    annotation = render([built([finding()], location="src/train.py:7")], "github")
    assert annotation.startswith("::error file=src/train.py,line=7,title=some-code::it breaks%0Aat: train.py:7%0A")


def test_the_table_carries_only_the_marks_of_its_case():
    steps = [Step(0, "Resized", ("image",), ("image",), {"image": (1, 8, 8)}, "rule")]
    findings = [finding(keys=("image",), step=0, cases=cases) for cases in ((1,), (2, 3), ())]
    assert table_of(built(findings, varied(), steps, shown_case=2)).rows[0].faults == (1, 2)


@pytest.mark.parametrize("format", ["text", "html", "md", "json"])
def test_splits_arguments_lower_bounds_and_ignored_findings_are_shown(format):
    steps = [
        Step(n, "Flip", (), (), {}, "rule", arguments=f"axis={n}", split=s) for n, s in enumerate(("first", "later"))
    ]
    output = render([built([], varied(), steps, ignored=7, memory=Memory(training_step=2000))], format)
    assert all(word in output for word in ("axis=0", "axis=1", "first", "later"))
    assert ('"ignored": 7' if format == "json" else "7 findings ignored") in output
    assert ("at least 2.0 kB" in output) == (format in ("html", "md"))


def test_broken_geometry_is_plotted_as_such():
    cases = [case(f"/data/{n}.nii", spacing=(spacing, 1, 1)) for n, spacing in enumerate((1, 0, float("nan")))]
    assert "invalid2" in Parsed(render([built([], cases)], "html")).text


def test_class_frequencies_add_up_the_cases():
    counts = ({0: 90, 1: 10}, {0: 60, 1: 30, 2: 10})
    cases = [case("/a.nii", key="mask", voxels=VoxelSummary(0, 2, each)) for each in counts]
    (chart,) = survey.classes(built([], cases, roles={"mask": Role("label", "")}))
    assert [bar.amount for bar in chart.bars] == ["75% in 2 cases", "20% in 2 cases", "5% in 1 case"]
    assert not list(survey.classes(built([], cases, roles={"mask": Role("image", "")})))


def test_the_page_stays_small_for_20000_cases():
    cases = [case(f"/data/{n}/ct.nii", (64, 64, 20 + n), (1, 1, 1 + n / 1000)) for n in range(20_000)]
    findings = [finding(cases=tuple(range(n, 20_000, 500))) for n in range(500)]
    assert len(render([built(findings, cases)], "html").encode()) < 400_000
