"""A virtual environment for each peer, under .tools/, made when its pins are new."""

import subprocess
import sys
from pathlib import Path

_HERE = Path(__file__).parent
_TOOLS = _HERE.parents[1] / ".tools"


def pins(peer: str) -> list[str]:
    return (_HERE / "requirements" / f"{peer}.txt").read_text().split()


def python_of(peer: str) -> Path:
    folder, wanted = _TOOLS / f"bench-{peer}", pins(peer)
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not (python.exists() and installed.exists() and installed.read_text().split() == wanted):
        print(f"Installing {peer} in {folder}. This happens once.", file=sys.stderr)
        uv: list[str | Path] = [Path(sys.executable).with_name("uv"), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        # Compiling at the first import would count towards the worker's memory.
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *wanted], check=True)
        installed.write_text("\n".join(wanted))
    return python
