"""Keeps the output of children at hand, for a test that does not pass."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from pytest_procsafe._core import verdict

if TYPE_CHECKING:
    from pytest_procsafe._procs.output import Transcript

PLUGIN_NAME = "procsafe-transcripts"


class Transcripts:
    """Of the children of every open `Procs`, and of those that finished during the current test."""

    def __init__(self) -> None:
        self.running: set[Transcript] = set()
        self._finished: deque[Transcript] = deque(maxlen=20)

    @staticmethod
    def of_this_session() -> Transcripts:
        """Outside pytest, ones that nobody reads."""
        if not verdict.sessions:
            return Transcripts()
        session = verdict.sessions[-1]
        plugins = session.config.pluginmanager
        if not isinstance(found := plugins.get_plugin(PLUGIN_NAME), Transcripts):
            plugins.register(found := Transcripts(), PLUGIN_NAME)
            session.start_grading()
        return found

    def finish(self, transcript: Transcript) -> None:
        self.running.discard(transcript)
        self._finished.append(transcript)

    def in_use(self) -> list[Transcript]:
        return [*self.running, *self._finished]

    def pytest_runtest_logstart(self) -> None:
        self._finished.clear()
