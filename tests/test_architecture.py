"""What the import contract cannot say: how large a cycle within a package may be, and that a name means one class."""

import grimp
import networkx


def test_no_import_cycle_has_more_than_14_files():
    graph = grimp.build_graph("voxlint", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    cycles = networkx.strongly_connected_components(networkx.DiGraph(imports))
    assert len(max(cycles, key=len)) <= 14
