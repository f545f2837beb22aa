"""What a command has printed."""

import threading

MAX_OUTPUT = 1_000_000


class Output:
    """The two ends of what has not been taken yet. One thread adds to it, and another reads.

    `hidden` has texts that are never shown.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._head, self._tail = bytearray(), bytearray()
        self._size = self._followed = 0
        self.hidden: set[str] = set()

    def add(self, data: bytes) -> None:
        with self._lock:
            room = MAX_OUTPUT // 2 - len(self._head)
            self._size += len(data)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[: -MAX_OUTPUT // 2]

    def follow(self) -> str:
        """The whole lines that the first of the two ends has gained since this was last called."""
        with self._lock:
            data = self._head[self._followed :]
            self._followed += (end := _end_of_lines(data))
        return self._shown(data[:end])

    def take(self, *, whole_lines: bool = False) -> str:
        """Empty it. `whole_lines` leaves an unfinished line for later, so that no secret is cut in two."""
        with self._lock:
            omitted = self._size - len(self._head) - len(self._tail)
            gap = f"\n[… {omitted:,} bytes left out …]\n" if omitted else ""
            data = self._head + gap.encode() + self._tail
            end = _end_of_lines(data) if whole_lines else len(data)
            self._head, self._tail = data[end : end + MAX_OUTPUT // 2], data[end + MAX_OUTPUT // 2 :]
            self._size, self._followed = len(data) - end, 0
        return self._shown(data[:end])

    def _shown(self, data: bytearray) -> str:
        text = data.decode(errors="replace")
        for secret in sorted(self.hidden, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return text


def _end_of_lines(data: bytearray) -> int:
    return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
