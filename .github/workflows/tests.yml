name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", environments: "py311-oldest,py311-newest"}
          - {python: "3.12", environments: "py312-oldest,py312-newest"}
          - {python: "3.13", environments: "py313-oldest,py313-newest"}
          - {python: "3.14", environments: "py314-oldest,py314-newest"}
          - {python: "3.15", environments: "py315-oldest,py315-newest"}
          - {python: "3.11", environments: "lint,types,docs,install"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update -q && sudo apt-get install -qy redis-server tini
      - name: Allow the namespaces that the sandbox and the tests use
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: pip install tox
      - run: tox -e ${{ matrix.environments }}

  examples:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: sudo apt-get update -q && sudo apt-get install -qy postgresql redis-server
      - run: pip install '.[test]' -r examples/service/requirements.txt
      - run: pytest -n2 tests/test_examples.py

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: sudo apt-get update -q && sudo apt-get install -qy redis-server tini
      - name: Allow the namespaces that the sandbox and the tests use
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: pip install -e '.[test]'
      - run: >
          pytest -n auto --procsafe-gate="origin/$GITHUB_BASE_REF" --procsafe-prove
          -o procsafe_gate_requires=test
