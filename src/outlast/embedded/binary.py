"""Finding the `temporal` program, and installing it into the user's cache when it is missing."""

import asyncio
import logging
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from outlast.embedded.errors import TemporalUnavailable

logger = logging.getLogger(__name__)

# A dev server asks an outside host for new versions unless it is told not to.
NO_VERSION_CHECK = "--dynamic-config-value=frontend.enableServerVersionCheck=false"

_INSTALL_SECONDS = 900
_ADVICE = """\
Install it with one of these commands, or set TEMPORAL_ADDRESS to a server that you already run:
  brew install temporal
  conda install -c conda-forge temporalio-cli
  curl -sSf https://temporal.download/cli.sh | sh"""


def find_temporal() -> Path:
    """The `temporal` program: from PATH, else the cache, else conda-forge, else the SDK's download."""
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    cached = platformdirs.user_cache_path("outlast") / "temporal"
    if cached.exists():
        return cached
    from filelock import FileLock

    try:
        cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(cached.with_suffix(".lock")):
            if not cached.exists():
                program = _install(cached.parent)
                # The link comes last, so an interrupted install is never taken for a whole one.
                cached.unlink(missing_ok=True)
                cached.symlink_to(program)
    except OSError as error:
        raise TemporalUnavailable(
            f"Cannot install `temporal` in {cached.parent}: {error}\n{_ADVICE}"
        ) from error
    return cached


def _install(cache: Path) -> Path:
    logger.warning("Installing Temporal's server in %s. This happens once.", cache)
    failures = []
    for source, install in (("conda-forge", _from_conda), ("download", _from_sdk)):
        folder = cache / source
        shutil.rmtree(folder, ignore_errors=True)
        try:
            return install(folder)
        except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
            failures.append(f"  {source}: {error}")
    raise TemporalUnavailable(
        "\n".join(["`temporal` is not on PATH, and could not be installed.", *failures, _ADVICE])
    )


def _from_conda(folder: Path) -> Path:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        raise RuntimeError("micromamba, mamba and conda are not on PATH")
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", str(folder)]
    done = subprocess.run(
        [conda, "create", *options, "temporalio-cli"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_INSTALL_SECONDS,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{Path(conda).name} failed: {(done.stderr or done.stdout).strip()[-400:]}")
    return (folder / "bin" / "temporal").resolve(strict=True)


def _from_sdk(folder: Path) -> Path:
    from temporalio.testing import WorkflowEnvironment

    # The SDK downloads only as a step in starting a server.
    async def download() -> None:
        environment = await WorkflowEnvironment.start_local(
            download_dest_dir=str(folder), dev_server_extra_args=[NO_VERSION_CHECK]
        )
        await environment.shutdown()

    folder.mkdir()
    with ThreadPoolExecutor(1) as thread:  # the caller's thread may have a running loop
        thread.submit(asyncio.run, download()).result()
    for program in folder.glob("temporal*"):
        return program
    raise RuntimeError(f"it left no program in {folder}")
