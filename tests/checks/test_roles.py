"""A label under any name that ``labels=`` lists gets the findings of one that is called "label"."""

import ast

import numpy as np
import pytest
import torch
from catalog_examples import prepare_bad_example, report_of, run_statements

from voxlint.checks import catalog
from voxlint.model.names import KeyRoles

CHECKS = ("check_pipeline", "check_dataset", "check_training", "compare_pipelines")
# By code, faults that the catalogue's example does not show and whose verdict hangs on the key's role.
FURTHER = {
    "label-encoding": """
case = {"image": torch.rand(1, 16, 16), "label": 0.9999 * torch.eye(16)[None]}
check_pipeline([], keys, [case], voxels=True)
""",
    "not-loaded": "check_pipeline([T.LoadImaged('image')], keys, [{**pair, 'label': 'mask.nii.gz'}])",
    "random-evaluation": """
steps = [load, T.RandSpatialCropd(keys, 16)]
compare_pipelines(steps, steps, keys, pair)
""",
    "not-a-label": """
cases = [{"image": scan("a"), "label": 1.0}, {"image": scan("b"), "label": float("nan")}]
check_pipeline([T.LoadImaged("image")], keys, cases)
""",
    "loss-raises": """
cases = monai.data.Dataset([{"image": torch.rand(1, 16, 16, 16), "label": "1"}], T.ToTensord("image"))
check_training(monai.data.DataLoader(cases), unet(), dice)
""",
    "size-mismatch": """
case = {"image": Spec((32, 32, 32)), "label": Spec((16, 16, 16), spacing=(2, 2, 2))}
check_pipeline([load, T.ConcatItemsd(keys, "both")], keys, [case])
""",
    "misaligned": "check_pipeline([load, T.MaskIntensityd('image', mask_key='label'), T.Flipd('image')], keys, [pair])",
    "interpolated-label": """
steps = [load, T.Lambdad("label", lambda x: (x > 0).float()), T.Resized(keys, (8, 8, 8))]
check_pipeline(steps, keys, [{"image": scan("ct"), "label": mask("seg")}])
""",
}


class Renaming(ast.NodeTransformer):
    def visit_Constant(self, node):
        is_key = isinstance(node.value, str) and (node.value == "label" or node.value.startswith("label_"))
        return ast.Constant(node.value.replace("label", "zones")) if is_key else node

    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in CHECKS:
            node.keywords.append(ast.keyword("labels", ast.Constant("zones")))
        return node


def renamed_report(example):
    return run_statements(ast.fix_missing_locations(Renaming().visit(ast.parse(catalog.PRELUDE + example))))


def verdicts(report, label):
    return [
        (found.code, found.severity, found.step, found.cases, ["LABEL" if key == label else key for key in found.keys])
        for found in report.findings
    ]


def fixes(report):
    return [finding.fix.replace("zones", "label") for finding in report.findings]


def assert_alike(example):
    reports = []
    for run in (report_of, renamed_report):
        np.random.seed(0)
        torch.manual_seed(0)
        reports.append(run(example))
    usual, renamed = reports
    assert verdicts(renamed, "zones") == verdicts(usual, "label")
    assert fixes(renamed) == fixes(usual)
    return usual


def has_a_label(example):
    nodes = list(ast.walk(ast.parse(example)))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    is_named = any(isinstance(node, ast.Constant) and node.value == "label" for node in nodes)
    return not names.isdisjoint(CHECKS) and (is_named or not names.isdisjoint(("pair", "loader")))


@pytest.mark.parametrize("code", [code for code in catalog.codes() if has_a_label(catalog.explain(code).bad)])
def test_a_renamed_label_gets_the_findings_of_an_example(code, monkeypatch, tmp_path, request):
    monkeypatch.chdir(tmp_path)
    example = catalog.explain(code)
    if has_a_label(example.good):
        assert_alike(example.good)
    prepare_bad_example(code, monkeypatch, request)
    assert code in [finding.code for finding in assert_alike(example.bad).findings]


@pytest.mark.parametrize("code", FURTHER)
def test_a_renamed_label_gets_the_findings_that_hang_on_its_role(code, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert code in [finding.code for finding in assert_alike(FURTHER[code]).findings if finding.severity != "note"]


def test_a_key_that_labels_leaves_out_is_no_label_map():
    case = "{'image': torch.rand(1, 16, 16), 'label': 0.9999 * torch.eye(16)[None]}"
    assert report_of(f"check_pipeline([], keys, [{case}], voxels=True, labels=[])").findings == []


def test_listing_a_helper_mask_does_not_make_it_the_target():
    assert KeyRoles(["zones"]).is_target("zones")
    assert not KeyRoles(["zones", "label"]).is_target("zones")
    assert not KeyRoles(["zones", "brain"]).is_target("brain")
    assert not KeyRoles(["mask"]).is_target("mask")


def test_a_listed_label_keeps_the_side_that_its_name_gives():
    roles = KeyRoles(["moving_zones"])
    assert roles.qualifier("moving_zones") == roles.qualifier("moving_image") != roles.qualifier("fixed_image")
