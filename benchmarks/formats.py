"""The other formats, ``check_dataset`` and user code, each beside a plain loop over the same data."""

import tempfile
from importlib.util import find_spec

import monai.transforms as T
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import torch
from ct import KEYS, pipeline, timed, write_pair
from monai.data import Dataset
from PIL import Image
from torch.utils.data import DataLoader

from voxlint import check_dataset, check_pipeline

CASES = 200
RNG = np.random.default_rng(0)


def volume():
    return RNG.integers(0, 999, (int(RNG.integers(90, 128)), 128, 48), np.int16)


def picture(path):
    Image.fromarray(RNG.integers(0, 255, (int(RNG.integers(400, 512)), 512, 3), np.uint8)).save(path)


def dicom(path):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.CTImageStorage, pydicom.uid.generate_uid()
    data.ImagePositionPatient, data.ImageOrientationPatient, data.PixelSpacing = [0, 0, 0], [1, 0, 0, 0, 1, 0], [1, 1]
    data.set_pixel_data(RNG.integers(0, 999, (512, 512), np.uint16), "MONOCHROME2", 16)
    data.save_as(path, enforce_file_format=True)


def metaimage(path):
    import itk

    itk.imwrite(itk.image_from_array(volume()), path, compression=True)


WRITERS = {
    "png": picture,
    "jpg": picture,
    "bmp": picture,
    "tif": picture,
    "npy": lambda path: np.save(path, volume()),
    "npz": lambda path: np.savez_compressed(path, volume()),
    "nrrd": lambda path: nrrd.write(
        path, volume(), {"space directions": np.eye(3), "space origin": np.zeros(3)}, compression_level=1
    ),
    "mgz": lambda path: nib.save(nib.MGHImage(volume(), np.eye(4)), path),
    "dcm": dicom,
    **({"mha": metaimage} if find_spec("itk") else {}),
}
READERS = {"mgz": "NibabelReader", "tif": "PILReader"}


def compare(name, loop, check):
    check()
    looping, (checking, report) = timed(loop)[0], timed(check)
    assert report.ok, report
    print(f"{name:<34}loop {looping:7.3f} s, check {checking:6.3f} s, {looping / checking:6.1f}x")


def drain(items):
    for _ in items:
        pass


def main():
    with tempfile.TemporaryDirectory() as folder:
        for suffix, write in WRITERS.items():
            cases = [{"image": f"{folder}/{number}.{suffix}"} for number in range(CASES)]
            for case in cases:
                write(case["image"])
            load = T.LoadImaged("image", READERS.get(suffix), ensure_channel_first=True)
            compare(suffix, lambda: drain(map(load, cases)), lambda: check_pipeline(load, None, cases, batch_size=1))  # noqa: B023

        cases = [write_pair(folder, number, (256, 256, 40 + number), RNG) for number in range(8)]
        dataset = Dataset(cases, pipeline())
        compare("check_dataset, MONAI Dataset", lambda: drain(dataset), lambda: check_dataset(dataset))
        own = T.Compose(
            [*pipeline().transforms[:4], T.Lambdad("image", lambda x: x.clamp(0, 99)), *pipeline().transforms[5:]]
        )
        compare("a pipeline with a Lambdad", lambda: drain(map(own, cases)), lambda: check_pipeline(own, KEYS, cases))
        items = [{"image": torch.zeros(1, 32, 32), "label": number % 3} for number in range(20_000)]
        compare("check_dataset, plain data set", lambda: drain(DataLoader(items, 2)), lambda: check_dataset(items))


if __name__ == "__main__":
    main()
