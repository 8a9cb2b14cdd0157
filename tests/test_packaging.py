"""What the package asks of other libraries, and what it offers to editors."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import jedi
import numba
from numba.extending import overload
from scipy import stats

import sbi_abm as sa
from sbi_abm.kernels import declared
from sbi_abm.models import scipy_laws

PACKAGE = Path(sa.__file__).parent
NODES = {
    path.relative_to(PACKAGE).as_posix(): list(ast.walk(ast.parse(path.read_bytes()))) for path in PACKAGE.rglob("*.py")
}
EVERY_NODE = [node for nodes in NODES.values() for node in nodes]


def test_editors_see_every_name():
    completions = jedi.Script("import sbi_abm as sa\nsa.", project=jedi.Project(PACKAGE.parent)).complete()
    assert set(sa.__all__) <= {completion.name for completion in completions}
    assert all(getattr(sa, name) for name in sa.__all__)


def test_the_dependencies_are_what_is_imported():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    required = {line.partition(">")[0] for line in project["dependencies"]}
    modules = {alias.name for node in EVERY_NODE if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in EVERY_NODE if isinstance(node, ast.ImportFrom)}
    libraries = {module.partition(".")[0] for module in modules} - {"sbi_abm", *sys.stdlib_module_names}
    providers = packages_distributions()
    imported = {providers[library][0].lower().replace("_", "-") for library in libraries}
    assert imported - required == {"arviz-base", "dask", "llvmlite"}  # two extras, and a part of numba
    assert required - imported == {"arch", "python-calamine", "zuko"}  # data, pandas' Excel engine, sbi's flows


def test_private_names_of_other_libraries_have_one_home_each():
    ours = {node.name for node in EVERY_NODE if isinstance(node, ast.FunctionDef)}
    ours |= {node.id for node in EVERY_NODE if isinstance(node, ast.Name)}
    attributes = [(file, node) for file, nodes in NODES.items() for node in nodes if isinstance(node, ast.Attribute)]
    ours |= {node.attr for _, node in attributes if getattr(node.value, "id", "") == "self"}
    ours |= {"_fields", "_replace", "_asdict"}  # of named tuples, and public
    homes = {
        file for file, node in attributes if node.attr[0] == "_" and node.attr[-1] != "_" and node.attr not in ours
    }
    assert homes == {"kernels/declared.py", "models/scipy_laws.py"}


def test_numba_still_tells_what_was_declared():
    def double(x):
        return 2 * x

    signature = numba.float32(numba.float32)
    for decorator, given in ((numba.njit, signature), (numba.vectorize, [signature]), (numba.cfunc, signature)):
        compiled = decorator(given, fastmath=True)(double)
        assert declared.source(compiled) is double
        assert declared.signatures(compiled) == [signature]
        assert declared.options(compiled)["fastmath"]
    assert declared.signatures(numba.njit(double)) == []

    def choose(x):
        return lambda x: 2 * x

    overload(double, jit_options={"fastmath": True})(choose)
    ((chooser, options),) = declared.overloads(double)
    assert chooser is choose and options["fastmath"]


def test_scipy_still_tells_which_quantiles_have_no_formula():
    assert scipy_laws.law("norm", (0.0, 1.0)).quantile.__self__.dist.name == stats.norm.name
    assert not hasattr(scipy_laws.law("foldnorm", (1.0, 0.0, 1.0)).quantile, "__self__")  # a table of ours
