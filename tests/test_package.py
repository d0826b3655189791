import ast
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import compete_env as ce

PACKAGE = Path(ce.__file__).parent
LAYERS = ["_core", "data", "cover", "agents", "market", "envs", "training", "experiments", "cli"]


def run_python(code, **environment):
    """Run `code` in a new interpreter with additional environment variables, and return its stdout."""
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def find_imported_layers(path):
    """Yield the top-level compete_env module of each import in the source file `path`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                full_name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                package, _, submodule = full_name.partition(".")
                if package == "compete_env":
                    yield submodule.partition(".")[0]


def get_allowed_layers(layer):
    """Return the layers that modules in `layer` may import."""
    if layer == "cover":
        return ["_core", "cover"]
    return LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else []


def test_modules_import_only_from_same_or_lower_layers():
    violations = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0]
        if layer not in ("__init__.py", "__main__.py"):
            allowed = ["_version", *get_allowed_layers(layer)]
            violations += [(path, name) for name in find_imported_layers(path) if name not in allowed]
    assert violations == []


def test_editing_any_source_file_changes_kernel_cache_directory(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "compete_env")
    code = "from compete_env._core.jit import cache; print(cache.CACHE_DIRECTORY)"
    environment = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    original_directory = run_python(code, **environment)
    assert run_python(code, **environment) == original_directory
    with (tmp_path / "compete_env/data/task.py").open("a") as file:
        file.write("\n")
    assert run_python(code, **environment) != original_directory


def test_importing_package_does_not_import_slow_dependencies():
    imported_modules = run_python("import sys, compete_env; print(*sys.modules)").split()
    assert {"pandas", "sklearn", "matplotlib", "torch", "joblib", "scipy.stats", "dask"}.isdisjoint(
        imported_modules
    )


def test_kernels_run_when_cache_directory_is_not_writable(tmp_path):
    (tmp_path / "file").touch()
    code = "from compete_env._core.random import draw_integer; print(draw_integer(1, 0, 1))"
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache")) == "0\n"


@pytest.mark.parametrize(
    "corrupt_content", [lambda content: b"", lambda content: content[:-900] + bytes(900)]
)
def test_unusable_cache_file_is_treated_as_miss(tmp_path, corrupt_content):
    code = (
        "from compete_env._core.random import draw_integer; "
        "print(draw_integer(1, 0, 1), len(draw_integer.stats.cache_hits))"
    )
    full_disk_setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    run_with_cache = partial(run_python, NUMBA_CACHE_DIR=str(tmp_path))
    assert [run_with_cache(full_disk_setup + code), run_with_cache(code), run_with_cache(code)] == [
        "0 0\n",
        "0 0\n",
        "0 1\n",
    ]
    assert run_with_cache(code, NUMBA_CPU_NAME="generic") == "0 0\n"
    for path in tmp_path.glob("*/*"):
        path.write_bytes(corrupt_content(path.read_bytes()))
    assert [run_with_cache(code), run_with_cache(code)] == ["0 0\n", "0 1\n"]


@pytest.mark.parametrize(
    ("session_setup", "expected_notice_count"),
    [("pass", 0), ("sys.stderr.isatty = lambda: True", 1), ("sys.modules['ipykernel'] = sys", 1)],
)
def test_compilation_notice_is_printed_once_and_only_on_interactive_cache_miss(
    tmp_path, session_setup, expected_notice_count
):
    code = (
        f"import io, sys; sys.stderr = type('Stream', (io.StringIO,), {{}})(); {session_setup}; "
        "from compete_env._core.random import draw_integer, draw_uniform; "
        "draw_integer(1, 0, 1), draw_uniform(1, 0); "
        "print(sys.stderr.getvalue().count('is compiling'))"
    )
    outputs = [run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert outputs == [f"{expected_notice_count}\n", "0\n"]
