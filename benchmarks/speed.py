"""Times every public function, transform, layer and subcommand, beside its peer or its floor.

The graphs are generated, and no default was tuned on them. A peer does the same job another way. A
floor is the least work of that kind, so nothing can be under 1 there.
"""

import argparse
import re

from common import seconds, show
from speed_cases import SIZES, cases
from speed_commands import commands
from speed_tasks import tasks
from tqdm.auto import tqdm


def measure(case, patience=2.0):
    """Our milliseconds, and our time over the other's, in the best of up to nine turns each."""
    turns = []
    for _ in range(9):
        turns.append([seconds(work, 1, warm_up=False) for work in (case.ours, case.other)])
        if sum(turns[0]) > 30 or (len(turns) >= 3 and sum(map(sum, turns)) > patience):
            break
    ours, other = map(min, zip(*turns, strict=True))
    return 1000 * ours, ours / other


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="numbers of nodes")
    parser.add_argument("--only", default="", help="a pattern that names must match")
    args = parser.parse_args()
    rows = {}
    for size in args.sizes:
        found = (case for source in (cases, tasks, commands) for case in source(size))
        for case in tqdm(found, f"{size:,} nodes", disable=None):
            if re.search(args.only, case.name):
                row = rows.setdefault(case.name, {"name": case.name, "beside": case.beside})
                row[f"ms at {size:,}"], row[f"ratio at {size:,}"] = measure(case)
    show(list(rows.values()))
