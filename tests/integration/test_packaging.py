import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"src/outlast": "outlast", "workflows": "outlast/workflows", "activities": "outlast/activities"}


def sources(root):
    """Each source file's path in the wheel, and in the repository."""
    return {
        f"{installed}/{file.relative_to(root / folder)}": file
        for folder, installed in FOLDERS.items()
        for file in (root / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts and not file.name.startswith(".")
    }


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    (tmp_path / "src/outlast/new/static").mkdir(parents=True)
    (tmp_path / "src/outlast/new/static/page.css").touch()

    command = [sys.executable, "-m", "build", "--no-isolation"]  # The wheel is built from the sdist.
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert built.returncode == 0, built.stdout + built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == set(sources(tmp_path))


@pytest.mark.parametrize("name", ["workflows", "activities"])
def test_a_users_module_of_the_same_name_does_not_shadow_ours(name, tmp_path):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    command = [sys.executable, "-c", f"import outlast.{name}"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0


def test_lazy_names_load_under_pytests_own_importer(tmp_path, monkeypatch):
    """Pytest imports a plugin's package itself, unless the install is editable."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    (tmp_path / "test_it.py").write_text("def test_it():\n    from outlast import Budget\n")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "outlast"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
