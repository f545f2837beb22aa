"""Making sure that a sandbox got the mounts that were chosen for it.

Bubblewrap follows links. So a background process that swaps a folder for a link while the next command
starts could have any folder of the machine mounted. The kernel's list of mounts shows where each came from.
"""

import os
import re
from pathlib import Path

from outlast.git.repository import inside

from .shielding import Shields

_PLACE = "/run/outlast-mounts"
# Bash runs the file that BASH_ENV names before anything else. It uses no program from PATH.
_SCRIPT = f"""unset BASH_ENV
(
  found=$(</proc/self/mountinfo)
  while IFS= read -r wanted; do [[ $found == *"$wanted"* ]] || exit 1; done <{_PLACE}/wanted
) || {{ echo "Not run: the workspace changed while the sandbox was starting. Try again."; exit 125; }}
"""


def verification(shields: Shields, scratch: Path) -> list[str]:
    """Arguments for bubblewrap, after which bash exits at once unless every shield is in place."""
    listed = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]
    own = sorted((line.split(" ")[2:5] for line in listed), key=lambda fields: len(fields[2]))
    wanted = []
    for path, shield in shields.mounts.items():
        place = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", path)
        device, top, point = next(fields for fields in reversed(own) if inside(place, fields[2]))
        source = os.path.normpath(f"{top.rstrip('/')}/{place[len(point) :].lstrip('/')}")
        wanted.append(f" {place} r\n" if shield == "hide" else f" {device} {source} {place} \n")
    (scratch / "wanted").write_bytes(os.fsencode("".join(wanted)))
    (scratch / "verify").write_text(_SCRIPT)
    return [
        *("--ro-bind", str(scratch / "wanted"), f"{_PLACE}/wanted"),
        *("--ro-bind", str(scratch / "verify"), f"{_PLACE}/verify"),
        *("--setenv", "BASH_ENV", f"{_PLACE}/verify"),
    ]
