"""A data set of your own stacks DICOM slices in another order than they lie in the patient.

File names say nothing of position, and `10.dcm` sorts before `2.dcm`. voxlint watches which slices `pydicom` or
SimpleITK decodes for up to twelve items, and alters one slice at a time to see where it lands. It reports slices that
are shuffled, series that run the other way than the rest, and series that run against the NIfTI mask beside them.

Bad:
    import pydicom

    class Scans(torch.utils.data.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            slices = [pydicom.dcmread(f"ct/{name}") for name in sorted(os.listdir("ct"))]
            return np.stack([each.pixel_array for each in slices]).astype("float32")

    series("ct", heights=(0, 6, 2, 8, 4))
    check_dataset(Scans())
Good:
    import pydicom

    class Scans(torch.utils.data.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            slices = [pydicom.dcmread(f"ct/{name}") for name in sorted(os.listdir("ct"))]
            slices.sort(key=lambda each: each.ImagePositionPatient[2])
            return np.stack([each.pixel_array for each in slices]).astype("float32")

    series("ct", heights=(0, 6, 2, 8, 4))
    check_dataset(Scans())
"""

from __future__ import annotations

from collections.abc import Iterator

from torch.utils.data import Subset

from voxlint.analysis.datasets.items import is_stream
from voxlint.analysis.datasets.loader import Loader
from voxlint.analysis.datasets.slice_order import MOST_ITEMS, SliceOrder
from voxlint.model.finding import Finding, Reason
from voxlint.model.wording import case_names
from voxlint.runtime.calls import in_worker
from voxlint.runtime.reach import code_names

_HOW = {
    "shuffled": "out of order",
    "reversed": "in the opposite direction to the other cases",
    "against its label": "in the opposite direction to their mask",
}
_DECODERS = ("pixel_array", "ReadImage", "ImageSeriesReader", "ImageFileReader")
_FIX = "sort the slices by ImagePositionPatient along their normal, rising, or let MONAI's ITKReader load the folder"


def find(loader: Loader) -> Iterator[Finding]:
    dataset, chosen = loader.dataset, loader.sampling.chosen
    if not loader.is_read or dataset is None or is_stream(dataset) or not in_worker():
        return
    sound = [index for index, case in enumerate(loader.cases) if case.outputs]
    if not sound or not code_names(dataset, *_DECODERS):  # which spares other data sets a further read
        return
    for disorder, cases in SliceOrder(dataset if chosen is None else Subset(dataset, chosen)).faults(sound).items():
        text = f"stacks DICOM slices {_HOW[disorder]}"
        details = [f"seen in {case_names(loader.cases, cases, None)}"]
        if len(sound) > MOST_ITEMS:
            details.append(f"no more than {MOST_ITEMS} cases were looked at")
        reasons = dict.fromkeys(cases, Reason(None, text))
        message = f"the data set {text}"
        yield Finding("slice-order", "warning", (), None, tuple(cases), message, _FIX, tuple(details), reasons=reasons)
