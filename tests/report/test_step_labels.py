from functools import partial

import monai.transforms as T
import numpy as np
import pytest

from voxlint import check_pipeline
from voxlint.model.privacy import concealed, revealed
from voxlint.model.step import Step
from voxlint.report.step_labels import labelled


def binarise(image, above=0):
    return image > above


class LookUp:
    def __init__(self, table):
        self.table = table

    def __call__(self, case):
        return case

    def __getattr__(self, name):
        raise AssertionError("the user's code ran")


def steps_of(*transforms):
    return labelled([Step(n, type(t).__name__, (), (), {}, "rule") for n, t in enumerate(transforms)], transforms)


@pytest.mark.parametrize(
    ("make", "values", "text"),
    [
        (lambda v: T.RandFlipd("a", 0.5, v), (0, 1, 2), "spatial_axis={}"),
        (lambda v: T.RandFlip(0.5, v), (0, 1), "spatial_axis={}"),
        (lambda v: T.RandFlipd("a", v, 0), (0.1, 0.2), "prob={}"),
        (lambda v: T.Flipd(v, 0), ("a", "b"), "keys={!r}"),
        (lambda v: T.Flipd(str(v), v), (0, 1), "spatial_axis={}"),
        (lambda v: T.Resized(["a", "b"], (8, 8), mode=v), ("area", "nearest"), "mode={!r}"),
        (lambda v: T.Resized("a", v), ((8, 8), (8, 9)), "spatial_size={}"),
        (lambda v: T.Spacingd("a", v), ((1, 1), (1.5, 2)), "pixdim={}"),
        (lambda v: T.RandAffined("a", rotate_range=v), ((0.1,), (0.2,)), "rotate_range={}"),
        (lambda v: T.CastToTyped("a", v), (np.uint8, np.float32), "dtype={.__name__}"),
        (lambda v: T.SpatialCrop(roi_start=[0], roi_end=[v]), (4, 5), "roi=0:{}"),
    ],
)
def test_steps_of_one_name_show_the_argument_that_differs(make, values, text):
    assert [concealed(step.arguments) for step in steps_of(*map(make, values))] == list(map(text.format, values))


def test_a_lone_step_and_equal_ones_show_nothing():
    assert {step.arguments for step in steps_of(T.Resized("a", 8), T.Flipd("a", 0), T.Flipd("a", 0))} == {""}


def test_a_function_is_named_and_located():
    wrapped, bare, installed = steps_of(T.Lambdad("a", partial(binarise)), binarise, T.RandLambda(np.sqrt))
    assert (wrapped.arguments, installed.arguments, installed.location) == ("binarise", "sqrt", "")
    assert wrapped.location == bare.location
    assert bare.location.endswith(f"test_step_labels.py:{binarise.__code__.co_firstlineno}")


@pytest.mark.parametrize(
    "make",
    [LookUp, lambda v: LookUp(int(v)), lambda v: partial(binarise, above=v), lambda v: T.SaveImaged("a", output_dir=v)],
)
def test_paths_and_the_arguments_of_user_code_are_private(make):
    first, _ = steps_of(make("19540312"), make("19610101"))
    assert "19540312" in revealed(first.arguments)
    assert concealed(first.arguments).endswith("=...")


def test_each_step_shows_what_it_sets():
    steps = [T.RandRotated("image", range_x=0.1), T.RandRotated("image", range_y=0.1)]
    assert [step.arguments for step in check_pipeline(steps).steps] == ["range_x=(-0.1, 0.1)", "range_y=(-0.1, 0.1)"]


def test_a_lambda_shows_its_text_to_its_author_alone():
    top = 7
    steps = steps_of(T.Lambdad("a", lambda x: x["Smith"]), T.Lambdad("a", lambda x: x / top), lambda case: case)
    texts = ["lambda x: x['Smith']", "lambda x: x / top", "lambda case: case"]
    assert [revealed(step.arguments) for step in steps] == texts
    assert [concealed(step.arguments) for step in steps] == ["<lambda>", "<lambda>", ""]
