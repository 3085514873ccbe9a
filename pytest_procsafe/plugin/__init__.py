"""pytest's hooks and fixtures, one feature a module. PYTEST_DONT_REWRITE

Every run imports the modules listed here, so they import the rest only when it is used.
"""

pytest_plugins = [
]
