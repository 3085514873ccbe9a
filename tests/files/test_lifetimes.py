"""Owners come, go and are killed in any order, while the reaper and the pruner run."""

import os
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from litter import DAY, OwningProcess, edit_owner, reap

from pytest_procsafe._files.names import run_name
from pytest_procsafe._scratch.evidence import RunDirectory
from pytest_procsafe._scratch.retention import prune


class Lifetimes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top = tempfile.TemporaryDirectory()
        self.root, self.home = (Path(self.top.name).resolve() / name for name in ("root", "kept"))
        self.live = []
        self.ended_runs = []
        self.clock = count(time.time() - 30 * DAY)

    @contextmanager
    def a_run(self):
        run = RunDirectory(f"{self.home}/{run_name()}")
        yield run.new_directory("test_x")
        run.finish()

    @rule(evidence=st.booleans(), hidden=st.booleans())
    def start(self, evidence, hidden):
        with mock.patch.dict(os.environ, PROCSAFE_ROOT=str(self.root)):
            owner = OwningProcess(self.a_run) if evidence else OwningProcess()
        self.live.append(owner)
        owner.created = next(self.clock)
        edit_owner(owner.entry, created=owner.created)
        if hidden:
            edit_owner(owner.entry, pid_namespace="pid:[1]")

    @precondition(lambda self: self.live)
    @rule(which=st.integers(0, 9), killed=st.booleans())
    def end(self, which, killed):
        owner = self.live.pop(which % len(self.live))
        owner.end() if killed else owner.finish()
        if owner.entry.parent == self.home:
            self.ended_runs.append(owner)

    @rule()
    def reap(self):
        reap(self.root)
        assert set(self.root.glob("*")) == self.live_in(self.root)

    @rule()
    def prune(self):
        prune(str(self.home))
        newest = sorted(self.ended_runs, key=lambda owner: owner.created)[-1:]
        assert set(self.home.glob("*")) == self.live_in(self.home) | {run.entry for run in newest}

    def live_in(self, parent):
        return {owner.entry for owner in self.live if owner.entry.parent == parent}

    @invariant()
    def no_live_file_is_lost(self):
        for owner in self.live:
            assert (owner.path / "data").read_text() == "live"

    def teardown(self):
        with self.top:
            while self.live:
                self.end(0, killed=True)
            self.reap()
            self.prune()


TestLifetimes = Lifetimes.TestCase
TestLifetimes.settings = settings(max_examples=15, stateful_step_count=20)
