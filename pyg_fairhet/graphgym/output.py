"""The launcher's output folder, which is laid out as GraphGym's."""

import io
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

from filelock import FileLock, Timeout
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.utils.agg_runs import agg_dict_list, agg_runs
from torch_geometric.graphgym.utils.io import dict_to_json, json_to_dict_list

from pyg_fairhet.core.config import read_yaml
from pyg_fairhet.graphgym.config_file import flatten
from pyg_fairhet.graphgym.registry import defaults
from pyg_fairhet.tracking.names import FREE_KEYS

LOCK, _UNFINISHED, _RESULT = ".lock", "unfinished", "best.json"
# Runs to be overwritten wait in this folder until a new one has finished.
_REPLACED = "_replaced"


class Output:
    """The folder ``cfg.out_dir``. No run is written or removed before :meth:`open`.

    From :meth:`claim` until ``lock`` is released, every other launcher is kept out of it.

    Args:
        overwrite: Whether earlier runs in it may be deleted. Without this, they are refused unless
            ``train.auto_resume`` is set and they are of the same config.
    """

    def __init__(self, overwrite: bool) -> None:
        self.folder, self.config = Path(cfg.out_dir), cfg.dump()
        self.file = self.folder / cfg.cfg_dest
        self.overwrite = overwrite
        self.lock = FileLock(self.folder / LOCK, timeout=0)

    def claim(self) -> None:
        """Lock the folder, and refuse it if it is in use or holds runs that must stay."""
        try:
            self.lock.acquire()
        except Timeout:
            raise ValueError(f"Another run is using {self.folder}: set another 'out_dir'") from None
        if not self.file.is_file() and any(path.name != LOCK for path in self.folder.iterdir()):
            raise ValueError(f"{self.folder} holds other files than GraphGym's: set 'out_dir'")
        if self.overwrite or all((path / _UNFINISHED).exists() for path in self._seeds()):
            return
        if not cfg.train.auto_resume:
            raise ValueError(
                f"{self.folder} holds earlier runs. Set another 'out_dir', add to them with "
                "'train.auto_resume True', or delete them with --overwrite"
            )
        before, now = _settings(self.file), _settings(self.config)
        if changed := [key for key in before | now if before.get(key) != now.get(key)]:
            raise ValueError(f"The runs in {self.folder} cannot be resumed: {changed[0]!r} differs")
        for path in self._seeds():
            if not ((path / _RESULT).exists() or (path / _UNFINISHED).exists()):
                raise ValueError(f"{path} was not made by this launcher, so it cannot be resumed")

    def is_finished(self, seed: int) -> bool:
        """Whether this seed has a result that is to be kept."""
        folder = self.folder / str(seed)
        return not self.overwrite and folder.exists() and not (folder / _UNFINISHED).exists()

    def open(self, seed: int) -> Path:
        """An empty folder for this seed."""
        if not self.lock.is_locked:
            self.claim()
        self._clear()
        self.file.write_text(self.config, "utf-8")
        folder = self.folder / str(seed)
        folder.mkdir()
        (folder / _UNFINISHED).touch()
        return folder

    def finish(self, seed: int, best_epoch: int) -> None:
        """Mark the seed as finished, with its test scores and the epoch that they are of."""
        folder = self.folder / str(seed)
        row = json_to_dict_list(folder / "test" / "stats.json")[-1]
        dict_to_json(row | {"epoch": best_epoch}, folder / _RESULT)
        (folder / _UNFINISHED).unlink()
        if (self.folder / _REPLACED).exists():
            print(f"Deleting the earlier runs in {self.folder}", file=sys.stderr)
            shutil.rmtree(self.folder / _REPLACED)

    def aggregate(self) -> dict[str, float]:
        """Run ``agg_runs``, add the test split that it leaves out, and return its scores."""
        self._clear()
        with redirect_stdout(io.StringIO()):  # It prints its working.
            agg_runs(str(self.folder), cfg.metric_best)
        rows = [json_to_dict_list(path / _RESULT)[-1] for path in self._seeds()]
        scores = agg_dict_list(rows)
        folder = self.folder / "agg" / "test"
        folder.mkdir()
        for name in ("best.json", "stats.json"):  # `agg_batch` reads both.
            dict_to_json(scores, folder / name)
        return scores

    def _clear(self) -> None:
        """Remove the aggregate and runs that were cut short, and move aside those to overwrite."""
        for path in self._seeds():
            if (path / _UNFINISHED).exists():
                shutil.rmtree(path)
            elif self.overwrite:
                (self.folder / _REPLACED).mkdir(exist_ok=True)
                shutil.copy(self.file, self.folder / _REPLACED)
                shutil.move(path, self.folder / _REPLACED)
        if (self.folder / "agg").exists():
            shutil.rmtree(self.folder / "agg")
        self.overwrite = False

    def _seeds(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*/") if path.name.isdecimal())


def _settings(dump: Path | str) -> dict[str, object]:
    """The keys that runs in one folder must agree on. One that a dump lacks has its default."""
    values = dict(flatten(read_yaml(defaults().dump()))) | dict(flatten(read_yaml(dump)))
    return {key: value for key, value in values.items() if key not in FREE_KEYS}
