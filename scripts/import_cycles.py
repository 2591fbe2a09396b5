"""Fail if modules of newir import each other in a circle. Imports inside functions count; those for types do not."""

import sys

import grimp


def cycles(graph: grimp.ImportGraph) -> set[frozenset[str]]:
    """The strongly connected components that have more than one module."""
    imported = {module: graph.find_upstream_modules(module) for module in graph.modules}
    components = {
        frozenset({module, *(other for other in reached if module in imported[other])})
        for module, reached in imported.items()
    }
    return {component for component in components if len(component) > 1}


if __name__ == "__main__":
    graph = grimp.build_graph("newir", cache_dir=None, exclude_type_checking_imports=True)
    found = cycles(graph)
    for cycle in found:
        print("These modules import each other:", ", ".join(sorted(cycle)))
    sys.exit(bool(found))
