import ast
import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"src/outlast": "outlast", "workflows": "outlast/workflows", "activities": "outlast/activities"}

BASE = {"core", "settings", "tls"}
PARTS = {"store", "models", "toolkit", "agent", "checks"}
RUNTIME = BASE | PARTS | {"embedded", "client", "plugin"}
# What each part of the package may import, besides itself.
MAY_IMPORT = {
    "core": set(),
    "workflows": {"core"},
    "settings": {"core"},
    "tls": set(),
    "lazy": set(),
    "child": {"core"},
    "telemetry": BASE | {"store"},
    "embedded": BASE,
    "store": BASE,
    "models": BASE,
    "toolkit": BASE | {"agent"},
    "checks": BASE | {"models", "toolkit"},
    "agent": BASE | {"models", "toolkit", "checks"},
    "activities": BASE | PARTS | {"telemetry"},
    "client": BASE | {"store"},
    "console": BASE | {"store", "client"},
    "plugin": BASE | PARTS | {"workflows", "activities", "telemetry"},
    "local": RUNTIME,
    "testing": RUNTIME | {"local", "lazy"},
    "cli": RUNTIME | {"local", "testing", "console", "__init__"},
    "__init__": RUNTIME | {"local", "lazy", "child"},
    "__main__": {"cli"},
}


def sources(root):
    """Each source file's path in the wheel, and in the repository."""
    return {
        f"{installed}/{file.relative_to(root / folder)}": file
        for folder, installed in FOLDERS.items()
        for file in (root / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts and not file.name.startswith(".")
    }


def imports(node, package):
    """The dotted names that a module imports when it runs. Imports for type checkers do not count."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, package)


def part_of(name):
    part = [*name.split("."), ""][1]
    return part if part in MAY_IMPORT else "__init__"


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    (tmp_path / "src/outlast/new/static").mkdir(parents=True)
    (tmp_path / "src/outlast/new/static/page.css").touch()

    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert built.returncode == 0, built.stdout + built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == set(sources(tmp_path))


def test_imports_run_one_way():
    wrong = []
    for installed, file in sources(ROOT).items():
        if file.suffix != ".py":
            continue
        part = Path(installed).parts[1].removesuffix(".py")
        assert part in MAY_IMPORT, f"Say in MAY_IMPORT what {part} may import."
        for name in imports(ast.parse(file.read_bytes()), ".".join(Path(installed).parent.parts)):
            top = name.split(".")[0]
            uninstalled = top in ("workflows", "activities")
            if uninstalled or (top == "outlast" and part_of(name) not in MAY_IMPORT[part] | {part}):
                wrong.append(f"{file.relative_to(ROOT)} imports {name}")
    assert wrong == []


@pytest.mark.parametrize("name", ["workflows", "activities"])
def test_a_users_module_of_the_same_name_does_not_shadow_ours(name, tmp_path):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    command = [sys.executable, "-c", f"import outlast.{name}"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0
