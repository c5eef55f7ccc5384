"""GraphGym's ``main.py``, which is not in PyG's wheel, with its faults mended."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
from torch_geometric import seed_everything
from torch_geometric.graphgym.checkpoint import save_ckpt
from torch_geometric.graphgym.config import cfg, get_fname
from torch_geometric.graphgym.imports import pl
from torch_geometric.graphgym.logger import LoggerCallback, set_printing
from torch_geometric.graphgym.model_builder import create_model
from torch_geometric.graphgym.utils.comp_budget import params_count
from torch_geometric.graphgym.utils.device import auto_select_device

from pyg_fairhet.core.checks import check_count
from pyg_fairhet.graphgym.callback import Monitor
from pyg_fairhet.graphgym.config_file import read_config
from pyg_fairhet.graphgym.output import Output
from pyg_fairhet.graphgym.registry import register
from pyg_fairhet.graphgym.sampling import create_loaders
from pyg_fairhet.graphgym.tracking import open_store


def launch(
    config: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    repeat: int = 1,
    overwrite: bool = False,
) -> dict[str, float]:
    """Run a GraphGym config, as ``pyg-fairhet graphgym`` does. This resets GraphGym's ``cfg``.

    Args:
        config: A YAML file. The output goes to the folder of its name, in its ``out_dir``.
        overrides: Keys and values in turn, as on a command line.
        repeat: The number of seeds, from the config's ``seed`` on.
        overwrite: Whether to delete the earlier runs in the output folder.

    Returns:
        The mean of each test score over the folder's seeds, and as ``*_std`` its deviation.
    """
    check_count(repeat, "repeat", 1)
    register()
    read_config(Path(config), overrides)
    cfg.out_dir = str(Path(cfg.out_dir, get_fname(os.fspath(config))).expanduser())
    output = Output(overwrite)
    if cfg.fairhet.experiment:
        open_store()  # A store that is out of reach must not cost the earlier runs.
    if (cfg.devices or 1) > 1:
        warnings.warn(f"'devices' is {cfg.devices}, but the launcher trains on one", stacklevel=2)
    cfg.tensorboard_agg = cfg.tensorboard_agg and find_spec("tensorboardX") is not None
    auto_select_device()
    cfg.device = cfg.accelerator  # `gpu_mem` reads this key, which GraphGym no longer defines.

    try:
        if output.folder.exists():  # Otherwise a bad config would leave one behind.
            output.claim()
        with _process_settings():
            for seed in range(cfg.seed, cfg.seed + repeat):
                if not output.is_finished(seed):
                    _train(seed, output)
            return output.aggregate()
    finally:
        output.lock.release()


def _train(seed: int, output: Output) -> None:
    cfg.seed = seed
    seed_everything(seed)
    train, val, test = create_loaders()
    model = create_model()
    cfg.params = params_count(model)

    cfg.run_dir = str(output.open(seed))
    _close_log()
    set_printing()
    logging.info("%s\nNum parameters: %s", model, cfg.params)
    trainer = pl.Trainer(
        accelerator=cfg.accelerator,
        devices=1,
        max_epochs=cfg.optim.max_epoch,
        callbacks=[LoggerCallback()],  # Lightning adds the monitor, from its entry point.
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, train, val)
    trainer.test(model, test, verbose=False)
    best = next(each for each in trainer.callbacks if isinstance(each, Monitor)).best_epoch
    epoch = cfg.optim.max_epoch - 1 if best is None else best
    if cfg.train.enable_ckpt:
        save_ckpt(model, epoch=epoch)
    output.finish(seed, epoch)


@contextmanager
def _process_settings() -> Iterator[None]:
    """Set the threads and quieten Lightning, and afterwards give the caller's logging back."""
    threads, handlers, level = torch.get_num_threads(), logging.root.handlers, logging.root.level
    lightning_levels = {
        logger: logger.level
        for logger in map(logging.getLogger, (pl.__name__, "lightning_fabric", "lightning.fabric"))
    }
    logging.root.handlers = []
    torch.set_num_threads(min(cfg.num_threads, threads))  # The default of 6 may exceed the cores.
    try:
        for logger in lightning_levels:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            # Advice on loaders of one graph, which no config can follow.
            warnings.filterwarnings("ignore", ".*(pin_memory|does not have many workers|LeafSpec)")
            warnings.filterwarnings("ignore", ".*internal storage format")  # GraphGym's own use.
            yield
    finally:
        _close_log()
        logging.root.handlers = handlers
        for logger, before in (lightning_levels | {logging.root: level}).items():
            logger.setLevel(before)
        torch.set_num_threads(threads)


def _close_log() -> None:
    for handler in logging.root.handlers:
        handler.close()
