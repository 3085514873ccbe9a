"""Within a trial's process: starts and undoes the sabotage, and says how the test ended."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import pytest

from pytest_procsafe._controls.sabotages.children import Children
from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.sabotages.targets import CannotSabotage
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.trial import failures
from pytest_procsafe._controls.trial.effects import EffectListener
from pytest_procsafe._controls.trial.recording import CallRecorder
from pytest_procsafe._controls.trial.tracing import AssertionTracer, TraceListener
from pytest_procsafe._controls.trial.trial import TrialEnd, TrialProgress, TrialRequest, TrialResult
from pytest_procsafe._session import private


class SabotagedTest(TraceListener):
    """Starts the sabotage at the moment that the trial names, and undoes it before any teardown."""

    def __init__(
        self,
        trial: TrialRequest,
        sabotage: Sabotage | Callable[..., object] | None,
        catalog: Catalog,
        effects: EffectListener | None,
        children: Children,
        on_progress: Callable[[TrialProgress], None],
    ) -> None:
        self.trial = trial
        self.item = item = catalog.tests[trial.test]
        self._project = catalog.project
        self._body = catalog.body_of(item)
        self._assertions = catalog.candidates(item).all
        self._sabotage = sabotage
        self._fixtures: dict[str, object] = {}
        self._monkeypatch = pytest.MonkeyPatch()  # not the test's: it is undone with the sabotage
        self._undo: ExitStack | None = None
        self._started = False
        self._children = children
        self._on_progress = on_progress
        self._progress = TrialProgress()
        self._is_outside = False
        self._problem = ""
        self._raised: list[BaseException] = []
        # Hypothesis runs the body many times, and each must meet the sabotage alike.
        repeats = hasattr(getattr(item, "obj", None), "hypothesis")
        self._restarts = repeats and bool(trial.after or getattr(sabotage, "call", None))
        self._recorder = CallRecorder(children) if trial.is_recorded else None
        self._is_for_search = trial.is_for_search
        followed = [a for a in self._assertions if self._is_for_search or a.key == trial.after]
        # A trial that is recorded has no sabotage to start.
        self._listener = self._recorder or self
        on_error = effects.raised if effects and trial.notes_refusals else None
        self._tracer = AssertionTracer(self._body, followed, self._listener, on_error)
        if self._recorder:
            self._tracer.start()  # fixtures call the project too

    def prepare(self) -> None:
        """Outside the test, where an asynchronous fixture can still be set up."""
        if callable(self._sabotage):
            for name, parameter in inspect.signature(self._sabotage).parameters.items():
                is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
                if is_named and parameter.default is parameter.empty:
                    with self._blaming_the_sabotage():
                        self._fixtures[name] = self._fixture(name)
        if self.trial.when == "setup":
            self._start()
            self._tracer.start_on_errors()

    def _fixture(self, name: str) -> object:
        if name == "monkeypatch":
            return self._monkeypatch
        try:
            return private.fixture(self.item, name)
        except pytest.FixtureLookupError as error:
            raise CannotSabotage(
                f"a sabotage function's parameters are fixtures, and there is no {error.argname!r}"
            ) from None

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Around the test's call. unittest's setUp is within it, so its body has to be awaited."""
        if self._is_for_search or (self._sabotage and self.trial.when == "call"):
            self._tracer.start()
        if self._body is None:
            self._listener.test_began()
        try:
            yield
        finally:
            self.finish()

    def finish(self) -> None:
        """Before any teardown, which must find things whole."""
        self._tracer.stop()
        self._stop()

    def test_began(self) -> None:
        self._advance(None, frozenset())
        if self._restarts and self.trial.when == "call":
            self._stop()
        if self.trial.after is None:
            self._start()

    def reached(self, assertion: Assertion) -> None:
        self._advance(self._progress.last_passed, self._progress.within | {assertion.key})

    def passed(self, assertion: Assertion) -> None:
        self._advance(assertion.key, self._progress.within - {assertion.key})
        if assertion.key == self.trial.after:
            self._start()

    def raised(self, error: BaseException) -> None:
        self._raised.append(error)

    def _advance(self, last_passed: AssertionKey | None, within: frozenset[AssertionKey]) -> None:
        self._progress = TrialProgress(last_passed, within)
        self._on_progress(self._progress)

    def _start(self) -> None:
        if self._undo is not None or self._sabotage is None:
            return
        if not (self._restarts or self._is_for_search):
            self._tracer.stop()  # the test runs at its own speed from here
        self._undo = ExitStack()
        self._started = True
        with self._blaming_the_sabotage():
            if isinstance(self._sabotage, Sabotage):
                self._is_outside = self._sabotage.is_outside(self._project)
                self._undo.enter_context(self._sabotage.spread(self._children))
                return
            self._children.note_use()
            self._undo.callback(self._monkeypatch.undo)
            steps = self._sabotage(**self._fixtures)
            if inspect.isgenerator(steps):
                next(steps)
                self._undo.callback(next, steps, None)

    def _stop(self) -> None:
        undo, self._undo = self._undo, None
        if undo:
            with suppress(CannotSabotage), self._blaming_the_sabotage():
                undo.close()

    @contextmanager
    def _blaming_the_sabotage(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            problem = f"the sabotage itself raised {failures.describe(error, self._project)}"
            if isinstance(error, CannotSabotage):
                problem = str(error)
            self._problem = self._problem or problem
            raise CannotSabotage(problem) from None

    def result(self, end: TrialEnd, account: str, errors: Sequence[BaseException]) -> TrialResult:
        """`errors` are those that failed the test, in order."""
        self.finish()
        if self._problem:
            return TrialResult(TrialEnd.NOT_RUN, self._problem)
        result = TrialResult(
            end, sabotage_started=self._started, sabotage_used=self._children.was_used
        )
        result.reached_a_program = self._children.was_obeyed
        result.is_outside = self._is_outside
        leaves = [leaf for error in errors for leaf in failures.leaves(error)]
        result.failed = {each.key for leaf in leaves for each in self._failed_by(leaf)}
        raised = {each.key for error in self._raised for each in self._failed_by(error)}
        result.swallowed = raised - result.failed
        # Nobody reads why a guess of the search failed, and to word it is slow.
        is_a_guess = self._is_for_search and self._sabotage
        result.account = self._account(leaves[0]) if leaves and not is_a_guess else account
        result.recording = self._recorder.finished() if self._recorder else None
        return result

    def _failed_by(self, error: BaseException) -> list[Assertion]:
        checks = failures.checks_behind(error, self._assertions, self._project)
        is_nan = any(failures.compares_with_itself(*check) for check in checks.items())
        return [] if is_nan else [*checks]

    def _account(self, error: BaseException) -> str:
        if failed := self._failed_by(error):
            return f"failed at {self._project.relative(failed[-1].key)}: {failed[-1].source}"
        if failures.checks_behind(error, self._assertions, self._project):
            return "failed only because a value was unequal to itself"
        described = failures.describe(error, self._project)
        if isinstance(error, AssertionError):
            return f"ended in an error that none of its assertions raised, {described}"
        return f"crashed with {described}"
