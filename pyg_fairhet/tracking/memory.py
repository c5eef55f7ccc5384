"""The peak memory of a stretch of work."""

import threading

_INTERVAL = 0.05


class PeakMemory:
    """Samples this process's resident memory, whose own high-water mark outlasts a run."""

    def __init__(self) -> None:
        import psutil

        self._process, self._peak, self._done = psutil.Process(), 0, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> float:
        """The peak so far, in MiB."""
        self._done.set()
        self._thread.join()
        return max(self._peak, self._process.memory_info().rss) / 2**20

    def _watch(self) -> None:
        while not self._done.wait(_INTERVAL):
            self._peak = max(self._peak, self._process.memory_info().rss)
