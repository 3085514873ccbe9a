"""Times every feature. The soak, the stress run and the peers' table are modules of their own."""

import argparse
from importlib import import_module

from benchmarks.measure import seconds

NAMES = [
    *("guard", "containment", "procs", "checks", "fixtures", "evidence", "watch"),
    *("commands", "reap", "controls", "suggest"),
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(NAMES)}")
names = parser.parse_args().names or NAMES
if unknown := [name for name in names if name not in NAMES]:
    parser.error(f"there is no benchmark {unknown[0]!r}; there are: {', '.join(NAMES)}")
for name in names:
    took = seconds(import_module(f"benchmarks.{name}").main)
    print(f"\n({name} took {took:.0f} s)", flush=True)
