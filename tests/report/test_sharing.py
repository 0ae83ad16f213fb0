"""Plants words that identify a patient wherever a check can meet them, and looks for them in what is shared."""

import ast
import json
import os
import pickle
import re
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
from monai.data import DataLoader, Dataset
from pipeline_tools import skip_without_its_reader
from pydicom import Dataset as Tags
from pydicom import FileMetaDataset, uid
from report.report_makers import blob, built, case, finding

from voxlint import Spec, check_dataset, check_pipeline, compare_pipelines
from voxlint.checks import catalog
from voxlint.data.bundle import check_bundle
from voxlint.model.case import Case, DataRoot, Input, Role
from voxlint.model.privacy import private
from voxlint.model.step import Step
from voxlint.report.formats import FORMATS, render

ABOVE, FOLDER, FILE, NAME, BORN, TAG = "Okonkwo", "Szabo", "Lindqvist", "Delacroix", 19540312, "Yamamoto"
KEYS = ["image", "label"]
LOAD = T.LoadImaged(KEYS, ensure_channel_first=True)


def assert_nothing_leaks(*reports):
    for format in FORMATS:
        text = render(reports, format, redact=True)
        if format in ("json", "csv"):  # a work list has the paths below the root, and has them as such alone
            text = re.sub(rf'(?m)(?:^ *"|(?<=[,;]))(?:{FOLDER}_\d+/|\.\.\./)?{FILE}_[\w./]+(?="?,?$|[,;])', "", text)
        words = "|".join((ABOVE, FOLDER, FILE, NAME, str(BORN), TAG, "[\ufdd0-\ufdd2]", r"\\ufdd"))
        assert not re.findall(rf"(?i).{{0,80}}(?:{words}).{{0,40}}", text), format
    for report in reports:
        assert not re.search(r"[\ufdd0-\ufdd2]|\\ufdd", str(report) + render([report], "html", redact=False))


class Patients:
    def __init__(self, folder):
        self.root, self._numbers = folder / f"{ABOVE} study", count()

    def path(self, suffix=".nii.gz"):
        path = self.root / f"{FOLDER}_{next(self._numbers)}" / f"{FILE}_scan{suffix}"
        path.parent.mkdir(parents=True)
        return path

    def scan(self, array, affine=None):
        image = nib.Nifti1Image(array, np.eye(4) if affine is None else affine)
        image.header["descrip"] = TAG
        nib.save(image, path := self.path())
        return str(path)

    def of_spec(self, *arguments, **options):
        spec = Spec(*arguments, **options)
        header = spec.header()
        if len(spec.shape) != 3 or not all(isinstance(size, int) for size in spec.shape):
            return spec
        values = np.resize(spec.classes or np.arange(100), spec.shape).astype(header.dtype)
        return self.scan(values, np.vstack([np.reshape(header.affine, (3, 4)), [0, 0, 0, 1]]))

    def damaged(self, suffix, content=f"{TAG} {BORN}\n" * 40):
        (path := self.path(suffix)).write_text(content)
        return str(path)

    def series(self, *sizes, apart=False):
        (folder := self.path("")).mkdir()
        for number, size in enumerate(sizes):
            tags = Tags()
            tags.file_meta = FileMetaDataset()
            tags.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            tags.SOPClassUID, tags.SOPInstanceUID = uid.CTImageStorage, f"1.2.{BORN}.{number}"
            tags.SeriesInstanceUID = f"1.3.{BORN}.{number * apart}"
            tags.PatientName = tags.PatientID = tags.SeriesDescription = TAG
            tags.ImagePositionPatient, tags.ImageOrientationPatient = [0, 0, number], [1, 0, 0, 0, 1, 0]
            tags.PixelSpacing, tags.InstanceNumber = [1, 1], number
            if size:
                tags.set_pixel_data(np.ones((size, size), "uint16"), "MONOCHROME2", 16, generate_instance_uid=False)
            tags.save_as(folder / f"{FILE}_{number}.dcm", enforce_file_format=True)
        return str(folder)

    def case(self, shape=(12, 12, 8), **entries):
        image = self.scan(np.random.default_rng(0).uniform(0, 99, shape).astype("float32"))
        return {"image": image, "label": self.scan(blob(shape)), "name": NAME, "born": BORN} | entries

    def cases(self, **entries):
        return [self.case(), self.case(**entries), self.case()]


@pytest.fixture
def patients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Patients(tmp_path)


@pytest.mark.parametrize("code", catalog.codes())
def test_the_example_of_each_code_on_files_of_patients(code, patients):
    skip_without_its_reader(code)
    namespace = {}
    exec(catalog.PRELUDE, namespace)
    pair = {key: patients.of_spec(**vars(spec)) for key, spec in namespace["pair"].items()}
    namespace.update(Spec=patients.of_spec, pair=pair | {"name": NAME, "born": BORN})
    *setup, last = ast.parse(catalog.explain(code).bad).body
    exec(compile(ast.Module(setup, []), "<example>", "exec"), namespace)
    assert_nothing_leaks(eval(compile(ast.Expression(last.value), "<example>", "eval"), namespace))


FAULTY_ENTRIES = {
    "missing": lambda p: {"label": str(p.path())},
    "missing elsewhere": lambda p: {"label": f"/{ABOVE}/{FOLDER}/{FILE}_a.nii"},
    "backslashes": lambda p: {"label": str(p.path()).replace("/", "\\").replace(ABOVE, "").replace(FOLDER, "")[-21:]},
    "empty folder": lambda p: {"label": (path := p.path(""), path.mkdir())[0]},
    **{
        f"damaged {suffix}": lambda p, suffix=suffix: {"label": p.damaged(suffix)}
        for suffix in (".nii", ".nii.gz", ".nrrd", ".npy", ".npz", ".png", ".dcm", ".mha", ".gif", f".{NAME}")
    },
    "nrrd field": lambda p: {"label": p.damaged(".nrrd", f"NRRD0004\ntype: {TAG}\ndimension: 1\nsizes: 1\n\n")},
    "nrrd data": lambda p: {
        "label": p.damaged(
            ".nrrd", f"NRRD0004\ntype: uint8\ndimension: 1\nsizes: 1\nencoding: raw\ndata file: {TAG}\n\n"
        )
    },
    "unequal slices": lambda p: {"image": p.series(12, 12, 9)},
    "two series": lambda p: {"image": p.series(12, 12, 12, apart=True)},
    "no pixels": lambda p: {"image": p.series(0, 0)},
    "unequal parts": lambda p: {"image": [p.scan(blob((12, 12, 8))), p.scan(blob((9, 9, 9)))]},
    "a number for a path": lambda p: {"label": BORN},
    "a dictionary for a path": lambda p: {"label": {"of": NAME}},
    "thin": lambda p: {"shape": (12, 12, 3)},
    "flat": lambda p: {"shape": (12, 12)},
    "shifted": lambda p: {"label": p.scan(blob((12, 12, 8)), np.diag([-2, 1, 1, 1]))},
    "empty label": lambda p: {"label": p.scan(np.zeros((12, 12, 8), "uint8"))},
    "not a number": lambda p: {"image": p.scan(np.full((12, 12, 8), np.nan, "float32"))},
    "text for a number": lambda p: {"born": NAME},
    "ragged": lambda p: {"name": [NAME, NAME]},
    "a dictionary": lambda p: {"name": {"first": NAME}},
    "an array of text": lambda p: {"name": np.array([NAME])},
    "an object": lambda p: {"name": Path(NAME)},
}


@pytest.mark.parametrize("fault", FAULTY_ENTRIES)
def test_a_faulty_case(fault, patients):
    cases = patients.cases(**FAULTY_ENTRIES[fault](patients))
    report = check_pipeline([LOAD, T.Spacingd(KEYS, 1, mode=("bilinear", "nearest"))], KEYS, cases, voxels=True)
    assert report.findings
    assert_nothing_leaks(report)


def quoting(case):
    raise ValueError(f"{case['name']}, born {case['born']}: {case['image'].meta}")


def looking_up(case):
    return {"a": 1}[case["name"]]


def opening(case):
    return np.load(f"{case['name']}.npy")


def writing(case):
    Path(f"{case['name']}.txt").write_text("")
    return case


def exiting(case):
    sys.exit(case["name"])


def crashing(case):
    print(case["name"], file=sys.stderr)
    os._exit(3)


def returning(case):
    return case["name"]


STEPS = {
    **{step.__name__: [step] for step in (quoting, looking_up, opening, writing, exiting, crashing, returning)},
    "scaled text": [T.ScaleIntensityd("name")],
    "text as a tensor": [T.ToTensord("name"), T.CastToTyped("name")],
    "loaded twice": [LOAD],
    "text to a function": [T.Lambdad("name", int)],
    "number to a crop": [T.CenterSpatialCropd("born", 4)],
    "saved": [T.SaveImaged("image", output_dir=folder) for folder in (ABOVE, NAME)],
}


@pytest.mark.parametrize("steps", STEPS)
def test_a_step_that_meets_a_value(steps, patients):
    pipeline, cases = [LOAD, *STEPS[steps]], patients.cases()
    reports = [check_pipeline(pipeline, KEYS, given) for given in (cases, cases[0])]
    assert_nothing_leaks(*reports, compare_pipelines([LOAD], pipeline, KEYS, cases))


@pytest.mark.parametrize(
    ("options", "image"),
    [
        ({"series_name": f"1.9.{BORN}"}, lambda p: p.series(12, 12)),
        ({"image_only": False}, lambda p: p.series(12, 12)),
        ({"npz_keys": "absent"}, lambda p: (path := p.path(".npz"), np.savez(path, **{TAG: np.ones((9, 9))}))[0]),
        ({"reader": "NibabelReader"}, lambda p: p.series(12, 12)),
    ],
)
def test_a_readers_options(options, image, patients):
    load = T.LoadImaged(KEYS, ensure_channel_first=True, **options)
    report = check_pipeline([load], KEYS, patients.cases(image=image(patients)), voxels=True)
    assert report.findings
    assert_nothing_leaks(report)


def test_an_exception_of_the_users_is_shared_as_its_type_and_line(patients):
    shared = render([check_pipeline([LOAD, looking_up], KEYS, patients.cases())], "github")
    assert re.search(rf"KeyError[^%]*\b{looking_up.__code__.co_firstlineno + 1}\b", shared)


class Items:
    def __init__(self, cases, read):
        self.cases, self.read = cases, read

    def __len__(self):
        return len(self.cases)

    def __getitem__(self, index):
        return self.read(self.cases[index])


@pytest.mark.parametrize("read", [looking_up, opening, writing, lambda case: case | {"name": Path(case["name"])}])
def test_a_plain_data_set(read, patients):
    report = check_dataset(Items(patients.cases(), read))
    assert report.findings
    assert_nothing_leaks(report)


def test_a_collate_function(patients):
    def collate(items):
        raise KeyError(NAME)

    report = check_dataset(DataLoader(Dataset(patients.cases(), LOAD), batch_size=2, collate_fn=collate))
    assert report.findings
    assert_nothing_leaks(report)


def test_a_bundle(patients, monkeypatch):
    steps = [
        {"_target_": "LoadImaged", "keys": KEYS},
        {"_target_": "Lambdad", "keys": "image", "func": "@undefined"},
        {"_target_": "Resized", "keys": "image", "spatial_size": f"$int('{NAME}')"},
        {"_target_": "Spacingd", "keys": "image", "pixdim": 1, "wrong": f"/{ABOVE}/{NAME}"},
    ]
    (configs := patients.root / "configs").mkdir(parents=True)
    (configs / "train.json").write_text(json.dumps({"preprocessing": {"_target_": "Compose", "transforms": steps}}))
    (configs / "evaluate.json").write_text("{")
    monkeypatch.chdir(patients.root)  # the repository, in which an annotation must give the path
    reports = check_bundle(patients.root)
    assert reports[0].findings
    assert_nothing_leaks(*reports)


def marked_everywhere():
    text = f"about {private(NAME, 'someone')}"
    step = Step(0, text, (), (), {}, "rule", location=f"/home/{ABOVE} 12:30/train.py:3", arguments=text)
    fault = finding(
        text, step=0, cases=(0,), fix=text, details=(f"{text} too",), raises=text, reasons={0: ("image", text)}
    )
    cases = [case(f"/{ABOVE}/{FOLDER}_{n}/{FILE}_a.nii") for n in range(2)]
    fields = {"roles": {"image": Role("image", text)}, "unchecked": [text], "title": f"/{ABOVE}/train.py:steps {text}"}
    return built([fault], cases, [step], **fields)


@pytest.mark.parametrize(
    "changed",
    [
        lambda report: report,
        lambda report: replace(report, unchecked=[*report.unchecked, private(NAME, "hidden one")]),
        lambda report: report.reworded(lambda text: text.replace("about", "of")),
        lambda report: pickle.loads(pickle.dumps(report)),
    ],
)
def test_every_text_of_a_report_has_both_wordings(changed):
    report = changed(marked_everywhere())
    assert_nothing_leaks(report)
    for format in ("html", "md", "text", "json", "github"):
        shared, full = (render([report], format, redact=redact) for redact in (True, False))
        assert shared.count("someone") == full.count(NAME) - shared.count("hidden one") > 0
        assert "train.py:3" in shared


def test_the_owner_sees_all_and_the_page_says_which_it_is(patients, tmp_path):
    report = check_pipeline([LOAD], KEYS, patients.cases(label=str(patients.path())))
    assert all(FILE in view for view in (str(report), report._repr_html_(), render([report])))
    for suffix in (".html", ".md"):
        shared, full = (report.save(tmp_path / f"a{suffix}", redact=redact).read_text() for redact in (True, False))
        assert ("Made for sharing" in shared, "Not redacted" in shared, FILE in shared) == (True, False, False)
        assert ("Made for sharing" in full, "Not redacted" in full, FILE in full) == (False, True, True)


def test_lines_that_only_a_path_told_apart_are_shared_once():
    first, *others = (f"{private(name, 'a file')} is missing" for name in "abc")
    assert render([built([finding(first, details=tuple(others))])], "md").count("is missing") == 1


def test_a_report_pickles_apart_from_its_subject(patients):
    report = check_pipeline([LOAD, T.Lambdad("image", lambda x: x)], KEYS, patients.cases(shape=(9, 9, 9)), voxels=True)
    copy = pickle.loads(pickle.dumps(replace(report, subject=built().subject)))
    assert all(render([copy], format) == render([report], format) for format in FORMATS)


@pytest.mark.parametrize(
    ("files", "below"),
    [
        (["/d/sub-1/anat/a.nii", "/d/sub-10/anat/a.nii"], ["sub-1/anat/a.nii", "sub-10/anat/a.nii"]),
        (["/d/p/a.nii", "/d/p/b/c.nii", "/d/p/z.nii"], ["a.nii", "b/c.nii", "z.nii"]),
        (["x/p/a.nii", "./x/q/a.nii", "x/p/../r/a.nii"], ["p/a.nii", "q/a.nii", "r/a.nii"]),
    ],
)
def test_paths_count_from_the_folder_that_holds_all_readable_files(files, below):
    root = DataRoot([*map(case, files), Case({"image": Input(("/typo/a.nii",), None)}, ())])
    assert [root.below(file) for file in (*files, "/typo/a.nii")] == [*below, None]
