"""Time each step beside its alternative, and rewrite the table in docs/figures.md.

    python benchmarks/speed.py DATA WORK [STEP ...]

DATA holds originals/, wild/ and duets/. WORK keeps inputs, models and results, so the table keeps the rows of earlier
runs. It needs Linux, the ffmpeg command, the dev extra and a quiet machine.
"""

import argparse
import importlib
from pathlib import Path

from speed_inputs import Inputs
from speed_table import STEPS, record, write_table

PAGE = Path(__file__).parents[1] / "docs/figures.md"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)}; by default all")
    parser.add_argument("--copies", type=int, default=4, help="of originals/")
    parser.add_argument("--long-minutes", type=float, default=60, help="of 1080p video")
    parser.add_argument("--tiny-files", type=int, default=2000)
    parser.add_argument("--hours", type=float, default=1000, help="of index to search")
    parser.add_argument("--page", type=Path, default=PAGE, help="where the table is")
    given = parser.parse_args()
    if unknown := [step for step in given.steps if step not in STEPS]:
        parser.error(f"there is no step {unknown[0]}. Give some of: {', '.join(STEPS)}")
    inputs = Inputs(given.data, given.work, given.copies, given.long_minutes, given.tiny_files, given.hours)
    results = inputs.folder / "results.json"
    for step in given.steps or STEPS:
        module, function = STEPS[step].measure.split(".")
        record(results, step, getattr(importlib.import_module(module), function)(inputs))
        write_table(given.page, results)


if __name__ == "__main__":
    main()
