"""Inputs like people's: the source of the installed packages, and pictures that do not compress away."""

import io
import shutil
import subprocess
import sysconfig
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from PIL import Image, ImageDraw

_PACKAGES = Path(sysconfig.get_path("purelib"))


@cache
def _sources() -> list[Path]:
    found = (path for path in _PACKAGES.rglob("*") if path.suffix in (".py", ".pyi", ".js", ".md"))
    return sorted(path for path in found if path.is_file() and 0 < path.stat().st_size < 30_000)


@cache
def source_text(n: int) -> str:
    """About 4 kB of source, which differs for each `n`."""
    sources = _sources()
    return next(
        text[:4000]
        for at in range(n * 37, n * 37 + len(sources))
        if len(text := sources[at % len(sources)].read_text(errors="replace")) > 3000
    )


def make_repository(folder: Path, files: int, skills: int) -> None:
    """A git repository with one commit, an AGENTS.md and skills."""
    for n, source in enumerate(islice(cycle(_sources()), files)):
        target = folder / f"src{n // len(_sources())}" / source.relative_to(_PACKAGES)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    for n in range(skills):
        (skill := folder / ".agents" / "skills" / f"skill-{n}").mkdir(parents=True)
        head = f"---\nname: skill-{n}\ndescription: How to release part {n} of the project.\n---\n"
        (skill / "SKILL.md").write_text(head + source_text(n))
    (folder / "AGENTS.md").write_text("Run the tests before you commit.\n")
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    for command in ("init", "add --all", "commit --no-gpg-sign --message Start"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True, capture_output=True)


def screenshot(n: int) -> bytes:
    picture = Image.new("RGB", (1280, 800), "white")
    ImageDraw.Draw(picture).text((20, 20), source_text(n)[:1500], "black", font_size=14)
    picture.save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def photo(n: int) -> bytes:
    """As a phone takes it, with 12 million pixels."""
    bands = [Image.effect_noise((200, 150), 40 + n + band) for band in range(3)]
    Image.merge("RGB", bands).resize((4000, 3000)).save(saved := io.BytesIO(), "JPEG", quality=85)
    return saved.getvalue()
