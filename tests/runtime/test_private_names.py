"""CI runs this in every supported environment."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest
from monai.data import PersistentDataset
from pipeline_tools import check, load

import voxlint
from voxlint.runtime.private_names import PRIVATE_NAMES, missing_from

OWNERS = [item for owners in PRIVATE_NAMES.values() for item in owners.items()]
# Public in all but their spelling, parts of keys, and voxlint's own.
OTHERS = {
    "_coord",
    "_cuda",
    "_replace",
    "_asdict",
    "_exit",
    "_io",
    "_pickle",
    "_meta_dict",
    "_transforms",
    "_dataloader",
}
OTHERS |= {"_kind", "_refs", "_results"}


@pytest.mark.parametrize(("owner", "names"), OWNERS)
def test_each_exists(owner, names):
    module = owner.partition(":")[0]
    (pytest.importorskip if module.startswith(("nrrd", "lightning", "pytorch_lightning")) else import_module)(module)
    assert missing_from(owner, names) == []


def test_the_table_has_all_that_the_source_uses():
    used = set()
    for file in Path(voxlint.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        own = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
        own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        fields = {ast.Attribute: "attr", ast.Constant: "value", ast.keyword: "arg", ast.alias: "name"}
        names = {str(getattr(node, fields[type(node)])) for node in nodes if type(node) in fields}
        used |= {name for name in names - own if re.fullmatch(r"_[A-Za-z]\w*[a-z]", name)}
    assert used - OTHERS - {name.rstrip("?") for _, names in OWNERS for name in names.split()} == set()


def test_a_missing_one_makes_the_report_partial(scans, monkeypatch):
    monkeypatch.setitem(PRIVATE_NAMES["pipelines"], "monai.data:PersistentDataset", "_cachecheck _renamed")
    assert not hasattr(PersistentDataset, "_renamed")
    report = check([load()], [scans.pair()])
    assert report.gaps == ["what depends on monai.data.PersistentDataset._renamed, which this version lacks"]
