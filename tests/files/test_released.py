"""What release 0.1.0 stored still opens whole. `released/suite.py` says how it was written."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from litter import DAY, edit_owner
from suites import IMPATIENT

from pytest_procsafe import owned_scratch
from pytest_procsafe._cli.main import main
from pytest_procsafe._files import owner_file
from pytest_procsafe._scratch.retention import prune

RELEASED = Path(__file__).with_name("released")
DIRECTORIES, REAP, REPORT = (
    json.loads((RELEASED / f"{name}.json").read_bytes())
    for name in ("directories", "reap", "report")
)
OWNERS = [path for path in DIRECTORIES if path.endswith("/OWNER")]


@pytest.fixture
def stored(root):
    """Its directories, as left by an earlier boot of this machine, a second apart."""
    for path, text in DIRECTORIES.items():
        (root.parent / path).parent.mkdir(parents=True, exist_ok=True)
        (root.parent / path).write_text(text)
    root.chmod(0o700)
    for number, path in enumerate(OWNERS):
        edit_owner((root.parent / path).parent, created=10**9 + number)
    return root.parent


@pytest.mark.parametrize("path", OWNERS)
def test_an_owner_file_is_read_whole_also_once_it_has_been_resaved(path):
    sample = DIRECTORIES[path].encode()
    record = owner_file.parse(sample)
    assert {"format": 1, **record._asdict()} == json.loads(sample)
    resaved = b"\xef\xbb\xbf" + sample.replace(b"}\n", b', "added_later": 1}\r\n')
    assert owner_file.parse(resaved) == record


def test_its_scratch_is_listed_in_the_same_format_and_reaped(stored, root, capsys):
    assert main(["reap", "--json", "--apply"]) == 0
    today = json.loads(capsys.readouterr().out)
    assert (today["format"], today["verdict"], os.listdir(root)) == (1, "pass", [])
    for new, old in [(today, REAP), *zip(today["entries"], REAP["entries"], strict=True)]:
        assert all(isinstance(new[key], type(old[key])) for key in old)
    for new, old in zip(today["entries"], REAP["entries"], strict=True):
        assert Path(new["path"]).name == Path(old["path"]).name
        assert all(new[key] == old[key] for key in ("decision", "could_not_grade", "test"))


def test_its_scratch_goes_with_the_next_run_that_asks_for_one(stored, root):
    with owned_scratch() as path:
        assert list(root.iterdir()) == [path.parent]


@pytest.mark.parametrize("older", [0, 1], ids=["a finished run", "one that died"])
def test_its_evidence_is_pruned_but_for_the_newest(stored, older):
    home = stored / "app/.procsafe/artifacts"
    runs = sorted(home.iterdir())
    edit_owner(runs[older], created=DAY)
    assert prune(str(home)) == [f"removed the evidence of earlier runs: {runs.pop(older).name}"]
    left = {str(each.relative_to(stored)): each.read_text() for each in home.glob("*/*/*/*")}
    assert left == {path: DIRECTORIES[path] for path in left} != {}
    assert list(home.iterdir()) == runs


def test_its_evidence_stays_for_a_day(stored):
    home = stored / "app/.procsafe/artifacts"
    for run in (runs := set(home.iterdir())):
        (run / "FINISHED").touch()
        edit_owner(run, created=time.time() - DAY + 600)
    assert (prune(str(home)), set(home.iterdir())) == ([], runs)


@pytest.fixture(scope="module")
def today(new_suite):
    """The same suite, run by this release."""
    suite = new_suite()
    suite.write("suite.py", (RELEASED / "suite.py").read_text())
    return suite, suite.pytest("suite.py", "-k", "not dies", *IMPATIENT).report


def test_a_reader_of_its_report_finds_the_same_in_todays(today):
    def as_far_as_in(old, new):
        if isinstance(old, dict):
            return {key: as_far_as_in(old[key], new[key]) for key in old if key != "pid"}
        if isinstance(old, list):
            return [as_far_as_in(*pair) for pair in zip(old, new, strict=True)]
        return re.sub(r"more than \S+ s", "", new) if isinstance(new, str) else new

    assert as_far_as_in(REPORT, today[1]) == as_far_as_in(REPORT, REPORT)


def test_merge_reads_its_report_and_says_why_it_will_not_do(capsys):
    assert main(["merge", str(RELEASED / "report.json")]) == 2
    assert "report.json is of a run that had no gate" in capsys.readouterr().err


def test_evidence_is_laid_out_as_it_was(today):
    def layout(paths):
        return {re.sub(r".*/\d{8}-\d{6}-\w{8}/|-\d+(?=\.log)", "", str(each)) for each in paths}

    files = filter(Path.is_file, today[0].path.glob(".procsafe/**/*"))
    assert layout(files) == layout(each for each in DIRECTORIES if "-1265beeb/" in each)
