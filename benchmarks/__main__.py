"""Times every feature. The soak, the stress run and the peers' table are run by name."""

from importlib import import_module

for name in ["guard", "containment", "procs", "scratch", "reap", "watch", "controls", "suggest"]:
    import_module(f"benchmarks.{name}").main()
