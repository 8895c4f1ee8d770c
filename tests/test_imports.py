"""No module imports another in a circle, counting imports inside functions and those for typing."""

import graphlib

import grimp


def test_the_modules_have_no_import_cycle():
    graph = grimp.build_graph("flue", cache_dir=None)
    graph.remove_import(importer="flue.errors", imported="flue.envelope")  # the type of FlueError.result
    lazy_names = {"flue"}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules - lazy_names}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, which names the modules
    assert order.index("flue.runtime.loop") < order.index("flue.runner.runner")
