"""Lightning's entry point. Every ``Trainer`` loads it, so it imports nothing of weight."""

import sys


def callbacks() -> list[object]:
    """Our callback, in a program that has imported :mod:`pyg_fairhet.graphgym`.

    GraphGym's ``train`` accepts no callbacks, so this is the only way into it.
    """
    if "pyg_fairhet.graphgym" not in sys.modules:
        return []
    from pyg_fairhet.graphgym.callback import Monitor

    return [Monitor()]
