"""pytest's hooks and fixtures, one feature a module. PYTEST_DONT_REWRITE

Every run imports the modules listed here, so they import the rest only when it is used.
"""

from pytest_procsafe.plugin import plain_imports

plain_imports.install()

pytest_plugins = [
    "pytest_procsafe.plugin.results",
    "pytest_procsafe.plugin.verdicts",
    "pytest_procsafe.plugin.terminal",
    "pytest_procsafe.plugin.redaction",
    "pytest_procsafe.plugin.guard_options",
    "pytest_procsafe.plugin.evidence",
    "pytest_procsafe.plugin.scratch",
    "pytest_procsafe.plugin.procs",
]
