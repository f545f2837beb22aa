"""Files through which a tool tells the campaign that it is at work, and waits. Faults are aimed by them."""

import os
import time


class Hold:
    """Once it is set, each try of the call with this label stays at work until it is released."""

    def __init__(self, folder, label):
        self.label = label
        self._flag, self._tries, self._left = (folder / "holds" / f"{label}.{end}" for end in "123")

    def set(self):
        self._tries.touch()
        self._flag.touch()
        return self

    def release(self):
        self._flag.unlink()

    def stay(self):
        """The tool's side. It blocks its thread."""
        if not self._tries.exists():
            return
        with self._tries.open("a") as tries:
            tries.write(f"{os.getpid()}\n")
        while self._flag.exists():
            time.sleep(0.02)
        self._left.touch()

    def pids(self):
        """The process of each try so far."""
        return [int(pid) for pid in self._tries.read_text().split()]

    def left(self):
        return self._left.exists()
