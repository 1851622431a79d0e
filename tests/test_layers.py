"""Imports run one way, in the plugin and in the runner."""

import ast
import graphlib

from helpers import ROOT

PLUGIN, RUNNER = ROOT / "sessions" / "compilegate", ROOT / "benchmarks" / "compilegate_runner"
LAYERS = ["support", "envs gate", "options", "upstream", "catalog", "store", "reports ci"]
LAYERS += ["running", "comparing", "cli", "plugin testing", "pytest_plugin"]


def imports(nodes, module):
    """Each imported name in full, for a module that is given as its dotted parts."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (tuple(name.name.split(".")) for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = (*module[: -node.level or 0], *filter(None, (node.module or "").split(".")))
            yield from ((*start, name.name) for name in node.names)


def modules(package):
    """What each module imports anywhere, and what it imports as it is loaded."""
    for path in package.rglob("*.py"):
        module, tree = (
            path.relative_to(package.parent).with_suffix("").parts,
            ast.parse(path.read_text()),
        )
        if "templates" not in module:
            yield module, set(imports(ast.walk(tree), module)), set(imports(tree.body, module))


def runner_modules(names, known):
    return {name[:size] for name in names for size in (len(name), len(name) - 1)} & known.keys()


def test_each_layer_of_the_plugin_imports_only_those_below_it():
    rank = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
    for module, names, _ in modules(PLUGIN):
        for name in names:
            assert name[0] != "torch" or module[1] == "testing", module
            if name[0] == "compilegate" and module[1] in rank and name[1] != module[1]:
                assert rank[name[1]] < rank[module[1]], (module, name)


def test_the_runner_has_no_cycle_and_never_imports_the_plugin():
    found = {module: (names, loaded) for module, names, loaded in modules(RUNNER)}
    assert not any(name[0] == "compilegate" for names, _ in found.values() for name in names)
    graph = {module: runner_modules(loaded, found) for module, (_, loaded) in found.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(found)


def test_the_runners_core_knows_nothing_of_what_is_built_on_it():
    above = {
        "models": {"judging", "probes", "tasks", "triage", "assertion"},
        "judging": {"probes", "tasks", "triage", "assertion"},
        "probes": {"tasks", "triage", "assertion"},
        "tasks": {"triage", "assertion"},
        "kernels": {"models", "judging", "probes", "tasks", "triage", "assertion"},
        "processes": {"models", "judging", "probes", "tasks", "triage", "assertion"},
    }
    for module, names, _ in modules(RUNNER):
        used = {name[1] for name in names if name[0] == RUNNER.name}
        assert not used & above.get(module[1], set()), module


def test_what_the_plugin_shares_with_the_runner_needs_no_torch():
    found = {module: loaded for module, _, loaded in modules(RUNNER)}
    names = {n for module, names, _ in modules(PLUGIN) if module[1] != "testing" for n in names}
    waiting, shared = runner_modules(names, found), set()
    while waiting:
        shared.add(module := waiting.pop())
        assert not any(name[0] == "torch" for name in found[module]), module
        waiting |= runner_modules(found[module], found) - shared
    assert (RUNNER.name, "records") in shared
