"""Loaders, from their real options. Two real epochs are the judge."""

import inspect
import os
import pickle
import threading
import time
from collections import Counter

import monai.transforms as T
import numpy as np
import pytest
import torch
from monai import data
from pipeline_tools import KEYS, alarms, load, notes
from torch.utils import data as torch_data

from voxlint import Spec, check_dataset
from voxlint.analysis.datasets.constructor_options import HARMLESS, MODELLED, arguments_of, unchecked_options
from voxlint.api.dataset_check import DatasetCheck


def codes(loader):
    return {code for code, _ in alarms(check_dataset(loader))}


def two_epochs(loader):
    return [[batch["image"] if isinstance(batch, dict) else batch for batch in loader] for _ in range(2)]


def ones(count=4, size=4):
    return [{"image": torch.full((1, size, size), float(number))} for number in range(count)]


def shift():
    return T.RandShiftIntensityd("image", 0.4, prob=1)


class Own(torch_data.Dataset):
    def __init__(self, draw):
        self.draw, self.rng, self.steps = draw, np.random.default_rng(0), {"train": T.Compose([shift()])}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.draw(self, index)


def seeds_numpy_by_worker(worker):
    np.random.seed(worker)


def seeds_own_generator(_):
    torch_data.get_worker_info().dataset.rng = np.random.default_rng(torch.initial_seed())


def reseeded(own, index):
    return own.steps["train"].set_random_state(np.random.randint(2**31))(ones()[0])


DRAWING = {
    "Dataset": lambda: data.Dataset(ones(), shift()),
    "Subset": lambda: torch_data.Subset(data.Dataset(ones(), shift()), [0, 1, 2, 3]),
    "CacheDataset": lambda: data.CacheDataset(ones(), shift(), progress=False),
    "SmartCacheDataset": lambda: data.SmartCacheDataset(ones(), shift(), cache_num=3, progress=False),
    "ArrayDataset": lambda: data.ArrayDataset(torch.zeros(4, 1, 4, 4), T.RandShiftIntensity(0.4, prob=1)),
    "IterableDataset": lambda: data.IterableDataset(ones(), shift()),
    "ShuffleBuffer": lambda: data.ShuffleBuffer(ones(), shift()),
    "steps in a dictionary": lambda: Own(lambda own, index: own.steps["train"](ones()[0])),
    "steps seeded for each item": lambda: Own(reseeded),
    "own generator": lambda: Own(lambda own, index: torch.tensor(own.rng.random())),
    "global generator": lambda: Own(lambda own, index: torch.tensor(np.random.rand())),
}
LOADERS = {
    "torch": lambda dataset: torch_data.DataLoader(dataset, num_workers=2),
    "monai": lambda dataset: data.DataLoader(dataset, num_workers=2),
}


def really_repeats(loader):
    draws = [round(float(batch.double().max()) % 1, 5) for epoch in two_epochs(loader) for batch in epoch]
    return len(set(draws)) <= len(draws) * 3 // 4


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("dataset", DRAWING)
def test_repeated_draws(dataset, loader):
    built = LOADERS[loader](DRAWING[dataset]())
    assert codes(built) == ({"repeated-draws"} if really_repeats(built) else set())


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("Dataset", {"num_workers": 1, "worker_init_fn": seeds_numpy_by_worker}),
        ("Dataset", {"num_workers": 1, "worker_init_fn": None, "persistent_workers": True}),
        ("Dataset", {"num_workers": 0, "worker_init_fn": None}),
        ("global generator", {"num_workers": 2, "worker_init_fn": seeds_numpy_by_worker}),
        ("own generator", {"num_workers": 2, "worker_init_fn": seeds_own_generator}),
    ],
)
def test_worker_options(dataset, options):
    loader = data.DataLoader(DRAWING[dataset](), **options)
    assert codes(loader) == ({"repeated-draws"} if really_repeats(loader) else set())


def test_a_seed_for_each_index_is_meant():
    fixed = Own(lambda own, index: own.steps["train"].set_random_state(index)(ones()[0]))
    assert not codes(LOADERS["torch"](fixed))


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, item):
        return dict(item)


@pytest.mark.parametrize(
    ("step", "collate"),
    [
        (T.Lambdad("image", torch.abs), data.list_data_collate),
        (T.Lambdad("image", lambda x: x), data.list_data_collate),
        (T.CropForegroundd("image", "image", select_fn=lambda x: x > -1), data.list_data_collate),
        (Locked(), data.list_data_collate),
        (shift(), lambda items: items),
    ],
)
def test_spawned_workers_are_sent_a_pickle(step, collate):
    dataset = data.Dataset(ones(), step)
    try:
        expected = pickle.dumps((dataset, collate)) and set()
    except (pickle.PicklingError, AttributeError, TypeError):
        expected = {"unpicklable"}
    assert codes(data.DataLoader(dataset, 1, collate_fn=collate, multiprocessing_context="spawn")) == expected
    assert not codes(data.DataLoader(dataset, 1, collate_fn=collate, multiprocessing_context="fork"))


def test_threads_share_a_step():
    """One thread's draw lands between another's two keys."""
    pairs = [{key: torch.arange(16.0).reshape(1, 4, 4) for key in KEYS}] * 2
    flip = T.RandFlipd(KEYS, prob=0.5)
    loader = data.ThreadDataLoader(data.Dataset(pairs, flip), use_thread_workers=True, num_workers=2)
    assert codes(loader) == {"racing-threads"}
    assert not codes(data.ThreadDataLoader(loader.dataset, use_thread_workers=True, num_workers=1, repeats=2))

    class Interrupted(T.Flip):
        def __call__(self, image, lazy=None):
            flip._do_transform = False
            return super().__call__(image)

    flip.flipper, flip.prob = Interrupted(), 1
    assert not torch.equal(*flip(pairs[0]).values())


class Buckets:
    def __init__(self, *groups):
        self.groups = groups

    def __iter__(self):
        return (list(np.random.permutation(group)[:2]) for group in self.groups)


SIZES = (3, 3, 2, 2, 4)
SAMPLING = [
    {"batch_size": 2},
    {"batch_size": 3},
    {"batch_size": 4, "drop_last": True},
    {"batch_size": 2, "drop_last": True},
    {"batch_size": 6, "drop_last": True},
    {"batch_size": 4, "shuffle": True},
    {"batch_size": 1, "shuffle": True},
    {"batch_size": None},
    {"batch_size": 2, "sampler": [3, 2, 1, 0]},
    {"batch_size": 2, "sampler": [0, 2]},
    {"batch_size": 2, "sampler": [0, 1, 5]},
    {"batch_size": 2, "sampler": torch_data.SubsetRandomSampler([2, 3])},
    {"batch_size": 3, "sampler": torch_data.SubsetRandomSampler([2, 3]), "drop_last": True},
    {"batch_size": 2, "sampler": torch_data.WeightedRandomSampler([1, 1, 0, 0, 0], 8)},
    {"batch_size": 8, "sampler": torch_data.WeightedRandomSampler([1] * 5, 32)},
    {"batch_size": 1, "sampler": torch_data.RandomSampler(range(7))},
    {"batch_size": 3, "sampler": data.DistributedSampler(range(5), num_replicas=3, rank=0), "drop_last": True},
    {"batch_sampler": [[0, 1], [2, 3], [4]]},
    {"batch_sampler": [[0, 1], [3, 4]]},
    {"batch_sampler": Buckets([0, 1], [2, 3])},
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("options", SAMPLING)
def test_only_the_cases_that_meet_must_agree(options, traced):
    items = [{"image": torch.zeros(1, size, size)} for size in SIZES]
    loader = torch_data.DataLoader(data.Dataset(items, T.Flipd("image")) if traced else items, **options)
    try:
        epochs = two_epochs(loader)
    except (RuntimeError, IndexError) as error:
        assert ("wrong-sampler" if isinstance(error, IndexError) else "batch-size") in codes(loader)
        return
    found = codes(loader)
    assert found - {"batch-size"} == {"no-batch"} if not epochs[0] else not found
    if loader.batch_sampler is not None:
        check = DatasetCheck(loader)
        assert set(check.batching.sizes(len(check.dataset))) == {len(batch) for batch in epochs[0]}


def test_a_case_that_is_left_over_passes_but_is_not_clean():
    items = [torch.zeros(1, size, size) for size in (4, 4, 6)]
    report = check_dataset(torch_data.DataLoader(items, 2))
    assert report.ok and report.bad_cases == [2] and "left over" in report.findings[0].message
    assert not check_dataset(torch_data.DataLoader(items[1:], 2)).ok
    assert not check_dataset(torch_data.DataLoader([*items, items[2]], 2)).findings


@pytest.mark.parametrize(
    ("steps", "options", "raises"),
    [
        ([T.ToDeviced("image", "cuda")], {"num_workers": 2, "multiprocessing_context": "fork"}, "re-initialize CUDA"),
        ([T.ToTensord("image", device=torch.device("cuda", 1))], {"pin_memory": True}, "CPU tensors can be pinned"),
        ([T.EnsureTyped("image", device=0), T.EnsureTyped("image")], {"pin_memory": True}, "CPU tensors can be pinned"),
        ([T.ToDeviced("image", "cuda"), T.ToDeviced("image", "cpu")], {"pin_memory": True}, None),
        ([T.ToDeviced("image", "cuda"), T.ToNumpyd("image")], {"pin_memory": True}, None),
        ([T.ToDeviced("image", "cuda")], {"num_workers": 2, "multiprocessing_context": "spawn"}, None),
        ([T.ToDeviced("image", "cuda")], {}, None),
        ([T.ToDeviced("image", "cpu")], {"num_workers": 2, "pin_memory": True}, None),
    ],
)
def test_data_on_the_gpu(steps, options, raises):
    report = check_dataset(
        data.DataLoader(data.Dataset([{"image": torch.zeros(1, 4, 4)}], T.Compose(steps)), **options)
    )
    assert [(f.code, raises in f.raises) for f in report.findings] == [("gpu-in-loader", True)] * bool(raises)


def test_a_weight_for_each_class_draws_the_first_items():
    loader = torch_data.DataLoader(ones(), sampler=torch_data.WeightedRandomSampler([0.3, 0.7], 20))
    assert codes(loader) == {"wrong-sampler"}
    assert max(batch.max() for batch in two_epochs(loader)[0]) == 1


def test_an_iterator_is_used_up():
    for loader in (
        torch_data.DataLoader(ones(), sampler=iter(range(4))),
        data.DataLoader(data.IterableDataset(item for item in ones())),
    ):
        assert [finding.code for finding in check_dataset(loader).findings] == ["no-batch"]
        assert list(map(len, two_epochs(loader))) == [4, 0]


@pytest.mark.parametrize("kind", [torch_data.DataLoader, data.DataLoader])
def test_patch_lists(kind):
    loader = kind(data.Dataset(ones(), T.RandSpatialCropSamplesd("image", 2, num_samples=2)), batch_size=2)
    assert codes(loader) == ({"unflattened-patches"} if isinstance(next(iter(loader)), list) else set())


class Stream(torch_data.IterableDataset):
    def __init__(self, shards):
        self.shards = shards

    def __iter__(self):
        info = torch_data.get_worker_info()
        return iter(ones(8)[info.id :: info.num_workers] if info and self.shards else ones(8))


def grid(dataset):
    return data.GridPatchDataset(dataset, data.PatchIterd("image", (4, 4)), with_coordinates=False)


STREAMS = {
    "own": lambda: Stream(False),
    "own, in shares": lambda: Stream(True),
    "own, wrapped": lambda: data.IterableDataset(Stream(False)),
    "own, in shares and wrapped": lambda: data.IterableDataset(Stream(True)),
    "ShuffleBuffer": lambda: data.ShuffleBuffer(ones(8)),
    "GridPatchDataset": lambda: grid(ones(8)),
    "ShuffleBuffer of patches": lambda: data.ShuffleBuffer(grid(ones(8))),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stream", STREAMS)
def test_streams_are_shared_out_once(stream, workers):
    loader = data.DataLoader(STREAMS[stream](), num_workers=workers)
    found, given = codes(loader), Counter(int(batch["image"].max()) for batch in loader)
    assert found == (set() if given == Counter(range(8)) else {"wrong-sharding"})


def cut(count, size):
    return T.RandSpatialCropSamplesd(KEYS, size, num_samples=count)


PATCHES = {
    "patches": lambda volumes: data.PatchDataset(volumes, cut(3, 6), 3, T.RandFlipd(KEYS)),
    "too few": lambda volumes: data.PatchDataset(volumes, cut(2, 6), 3),
    "cut short": lambda volumes: data.PatchDataset(volumes, cut(3, 10), 3),
    "grid": lambda volumes: data.GridPatchDataset(volumes, data.PatchIterd(KEYS, (6, 6, 4)), None, False),
    "grid, cached": lambda volumes: data.GridPatchDataset(
        volumes, data.PatchIterd(KEYS, (6, 6, 4)), T.Flipd(KEYS), False, cache=True, progress=False
    ),
    "slices": lambda volumes: data.GridPatchDataset(
        volumes, data.PatchIterd(KEYS, (None, None, 1)), T.SqueezeDimd(KEYS, -1), False
    ),
    "grid too deep": lambda volumes: data.GridPatchDataset(volumes, data.PatchIterd(KEYS, (12, 12, 16)), None, False),
    "shuffled": lambda volumes: data.ShuffleBuffer(
        data.PatchDataset(volumes, cut(3, 6), 3), T.Resized(KEYS, (4, 4, 4), mode="nearest-exact")
    ),
}


@pytest.mark.parametrize("name", PATCHES)
def test_patch_streams(name, scans):
    volumes = data.Dataset([scans.pair((12, 12, depth)) for depth in (12, 8)], load())
    loader = data.DataLoader(PATCHES[name](volumes), batch_size=2)
    report = check_dataset(loader)
    assert report.steps[0].name == "LoadImaged"
    try:
        shapes = {tuple(batch.shape[1:]) for epoch in two_epochs(loader) for batch in epoch}
    except (RuntimeError, RuntimeWarning):
        assert [finding.severity for finding in report.findings] == ["error"]
    else:
        assert (alarms(report), notes(report), {report.shape("image")}) == ([], [], shapes)


CLASSES = [
    cls
    for module in (data, torch_data)
    for cls in vars(module).values()
    if inspect.isclass(cls) and issubclass(cls, torch_data.Dataset | torch_data.DataLoader)
    if not any(word in cls.__name__ for word in ("WSI", "Video", "Camera", "DataPipe"))
]


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_every_argument_is_modelled_or_said_to_be_unchecked(cls):
    assert not MODELLED & HARMLESS
    for name in arguments_of(cls).keys() - MODELLED - HARMLESS:
        built = object.__new__(cls)
        vars(built)[name] = object()
        assert any(name in clause for clause in unchecked_options(built))
        assert name in ("timeout", "device", "runtime_cache", "cache"), "model it, or list it here as not checked"


def test_an_option_that_is_not_modelled_is_in_the_report():
    loader = data.DataLoader(data.CacheDataset(ones(), T.Flipd("image"), runtime_cache=True), num_workers=1, timeout=3)
    said = check_dataset(loader).unchecked
    assert {"the DataLoader's option timeout", "the CacheDataset's option runtime_cache"} <= set(said)


def test_a_sampler_or_a_collate_that_never_returns_is_named():
    class Stuck:
        def __iter__(self):
            time.sleep(60)

    dataset = data.Dataset(ones(), T.Flipd("image"))
    for options in ({"batch_sampler": Stuck()}, {"collate_fn": lambda items: time.sleep(60)}):
        assert "code-hangs" in dict(alarms(check_dataset(data.DataLoader(dataset, **options), timeout=1.5)))
    described = data.Dataset([{"image": Spec((1, 8, 8))}], T.Flipd("image"))
    assert not check_dataset(described, collate_fn=lambda items: os.abort())


def test_a_length_that_writes_is_no_fault(tmp_path):
    class Indexed(Own):
        def __len__(self):
            return (tmp_path / "index").write_text("four")

    assert [finding.severity for finding in check_dataset(Indexed(lambda own, index: 0)).findings] == ["note"]
