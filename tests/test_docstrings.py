"""The docstrings are the API reference: check that they are complete, and run their examples."""

import doctest
import functools
import inspect
import re
import subprocess
import sys

import pytest
from generate_rule_types import PATH, generate_source

import compete_env as ce
from compete_env.envs.pettingzoo import MarketEnv
from compete_env.envs.vector import MarketVector

RETURNED_CLASSES = {"MarketEnv": MarketEnv, "MarketVector": MarketVector}
NAMES_WITH_EXAMPLE = """
    Competition Dataset TransformedAgent check_agent compete compete_many evaluate evolve load parallel_env
    payoffs play pricing_env study summarize_sweep sweep tournament vector_env
""".split()  # noqa: SIM905


def list_public_objects(module, prefix=""):
    """Yield the name and value of each public function, class, method and property."""
    for name in module.__all__:
        obj = getattr(module, name)
        if inspect.ismodule(obj):
            yield from list_public_objects(obj, f"{name}.")
        else:
            yield prefix + name, obj
            yield from list_public_members(obj, prefix + name)


def list_public_members(obj, class_name):
    if not inspect.isclass(obj):
        return
    for name in dir(obj):
        owner = next((base for base in obj.__mro__ if name in vars(base)), object)
        member = inspect.getattr_static(obj, name)
        is_property = isinstance(member, property | functools.cached_property)
        if name.startswith("_") or not owner.__module__.startswith("compete_env"):
            continue
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if (is_property or is_method) and ":meta private:" not in (inspect.getdoc(getattr(obj, name)) or ""):
            yield f"{class_name}.{name}", getattr(obj, name)


PUBLIC_OBJECTS = dict(list_public_objects(ce)) | RETURNED_CLASSES
for returned_name, returned_class in RETURNED_CLASSES.items():
    PUBLIC_OBJECTS |= dict(list_public_members(returned_class, returned_name))


def list_parameters(obj):
    if not callable(obj) or getattr(obj, "_is_protocol", False):
        return []
    if inspect.isclass(obj) and (issubclass(obj, BaseException) or obj.__init__ is object.__init__):
        return []
    parameters = inspect.signature(obj.__init__ if inspect.isclass(obj) else obj).parameters
    return [name for name in parameters if name != "self" and not name.startswith("_")]


def get_description(obj):
    """Return the docstring. A class's constructor may also be described by its base classes."""
    owners = obj.__mro__ if inspect.isclass(obj) else [obj]
    return "\n".join(inspect.getdoc(owner) or "" for owner in owners)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_describes_parameters_and_return_value(name):
    obj = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(obj)
    assert docstring
    if inspect.isclass(obj) and ("Attributes:" in docstring and "Args:" not in docstring):
        return  # The package constructs this class, and users only read its attributes.
    entries = re.findall(r"^ +\**(\w+)(?: \(.*\))?:", get_description(obj), re.MULTILINE)
    assert [parameter for parameter in list_parameters(obj) if parameter not in entries] == []
    if inspect.isroutine(obj) and callable(obj) and obj.__annotations__.get("return") not in (None, "None"):
        assert re.search(r"^(Returns|Yields):|\A(Return|Yield) ", docstring, re.MULTILINE)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_has_no_colon_that_napoleon_reads_as_type(name):
    obj = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(obj)
    first_lines = re.findall(r"^(?:Returns|Yields):\n(.*)", docstring, re.MULTILINE)
    if not callable(obj):
        first_lines.append(docstring.splitlines()[0])
    assert [line for line in first_lines if ":" in re.sub("`.*?`", "", line)] == []


@pytest.mark.parametrize("name", NAMES_WITH_EXAMPLE)
def test_main_name_has_example(name):
    assert ">>> " in PUBLIC_OBJECTS[name].__doc__


@pytest.mark.parametrize(
    "name", [name for name, obj in PUBLIC_OBJECTS.items() if ">>> " in (obj.__doc__ or "")]
)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    test = doctest.DocTestParser().get_doctest(
        PUBLIC_OBJECTS[name].__doc__, {"__name__": "__main__"}, name, None, 0
    )
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0


def test_generated_rule_types_are_current():
    assert PATH.read_text() == generate_source()


def test_mypy_reports_misspelled_and_mistyped_rules(tmp_path):
    lines = [
        "import compete_env as ce",
        "ce.compete('digits', [ce.KNN()], alpha=8, feedback='iid', alliances=[[0, 1]])",
        "ce.compete('digits', [ce.KNN()], alpah=8)",
        "ce.compete('digits', [ce.KNN()], feedback='winners')",
        "ce.sweep('digits', ce.KNN(), n_agents=2, alpha=[0, 8])",
        "ce.pricing_env(price=0.5)",
    ]
    # Only the modules that declare these signatures are analyzed, which takes seconds instead of a minute.
    modules = "", ".market.competition", ".market.rule_types", ".experiments.sweep", ".envs.pettingzoo"
    sections = ",".join(f"compete_env{module}" for module in modules)
    config = tmp_path / "mypy.ini"
    config.write_text(f"[mypy]\nfollow_imports=skip\n[mypy-{sections}]\nfollow_imports=silent\n")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        config,
        "--cache-dir",
        tmp_path,
        "-c",
        "\n".join(lines),
    ]
    output = subprocess.run(command, cwd=PATH.parents[2], capture_output=True, text=True, check=False).stdout
    assert re.findall(r"^<string>:(\d+): error", output, re.MULTILINE) == ["3", "4", "6"], output
