"""What a keeper knows of its run."""

from pytest_procsafe._core import redact
from pytest_procsafe._keeper import messages
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._report.leak import Description
from pytest_procsafe._report.postponed import Postponed
from pytest_procsafe._report.run_report import Entry
from pytest_procsafe._system.process import Identity, Process


class Briefing:
    """The messages so far, each in its place."""

    def __init__(self, channel: Channel, terms: messages.Terms) -> None:
        self.channel = channel
        self.terms = terms
        self.progress: messages.Progress | None = None  # None unless the runner is pytest
        self.entries: list[Entry] = []  # that came after `progress`
        self.from_workers: list[Entry] = []
        self.workers: list[messages.WorkerStarted] = []
        self.helpers: list[Process] = []
        self.postponed = Postponed()
        self.stop_rules: list[messages.StopRule] = []
        self.spared: set[Identity] = set()
        self.known: dict[Identity, Description] = {}
        self.reported: set[Identity] = set()
        self.has_redact_hook = False
        self.is_debugged = False
        self.exiting: messages.Exiting | None = None

    def catch_up(self) -> None:
        for message in self.channel.receive():
            self._take(message)

    def _take(self, message: messages.KeeperMessage) -> None:
        match message:
            case messages.Terms():
                # pytest.main() in the command of `procsafe run` does not lift that one's limit.
                self.terms = message._replace(timeout=message.timeout or self.terms.timeout)
            case messages.Progress():
                self.progress, self.entries = message, []
            case messages.Debugging(is_on):
                self.is_debugged = is_on
            case messages.Exiting():
                self.exiting = message
            case messages.Secret(None):
                self.has_redact_hook = True
            case messages.Secret(str(value)):
                redact.kept_secrets.add(value)
            case messages.Spared(process):
                self.spared.add(process)
            case messages.Helper(process):
                self.helpers.append(process)
            case Postponed():
                self.postponed = message
            case messages.StopRule():
                self.stop_rules.append(message)
            case messages.Known(processes, is_reported):
                by_identity = {(each.pid, each.start): each for each in processes}
                self.known |= by_identity
                self.reported.update(by_identity if is_reported else ())
            case messages.WorkerStarted():
                self.workers.append(message)
            case messages.Late(entries):
                self.from_workers += entries
            case _ if isinstance(message, Entry):
                self.entries.append(message)
