"""The import rules in pyproject.toml order the packages. This orders every single module."""

from graphlib import TopologicalSorter

import grimp


def test_no_two_modules_import_each_other_by_any_path():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("otel_agent", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A cycle raises, and is named.
    assert order.index("otel_agent.assembly.assembler") < order.index("otel_agent.capture.session")
