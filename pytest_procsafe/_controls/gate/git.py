"""Asks git what changed. Only plumbing that reads: `git diff` and `git status` write the index."""

from __future__ import annotations

import io
import os
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

# A git hook inherits these. They name another directory, or make `*.py` match too little.
_SET_BY_HOOKS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"} | {
    f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")
}
_FETCH_ALL = "`git fetch --unshallow`, or `fetch-depth: 0` in the checkout step"


class GitError(Exception):
    """git could not answer. The message has the fix."""


def _run(
    directory: Path, *arguments: str, input: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
    # The file-system monitor is a daemon, which would outlive the run.
    argv = ["git", "-c", "core.fsmonitor=", *arguments]
    try:
        return subprocess.run(argv, cwd=directory, env=env, input=input, capture_output=True)
    except OSError as error:
        raise GitError(f"git could not be run ({error}): install it, and put it on PATH") from None


def _read(directory: Path, *arguments: str, input: bytes = b"") -> bytes:
    finished = _run(directory, *arguments, input=input)
    if finished.returncode != 0:
        raise GitError(f"git {arguments[0]} failed: {os.fsdecode(finished.stderr).strip()}")
    return finished.stdout


@dataclass
class Repository:
    """A git work tree, which is only ever read."""

    top: Path

    @classmethod
    def around(cls, directory: Path) -> Repository:
        found = _run(directory, "rev-parse", "--show-toplevel")
        if found.returncode != 0:
            raise GitError(
                f"no git repository can be read at {directory}: run the gate in a git checkout, "
                f"or use --procsafe-gate=all\n{os.fsdecode(found.stderr).strip()}"
            )
        top = Path(os.fsdecode(found.stdout.removesuffix(b"\n"))).resolve()
        if directory != top and _run(directory, "check-ignore", "--quiet", ".").returncode == 0:
            raise GitError(
                f"the repository at {top} ignores {directory}, so it cannot say what is new: "
                "run the gate in the project's own checkout, or use --procsafe-gate=all"
            )
        return cls(top)

    def merge_base(self, ref: str) -> str:
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        commit = _run(self.top, *verify, f"{ref}^{{commit}}").stdout.decode().strip()
        if not commit.isalnum():
            fix = "check its spelling, or fetch it"
            if self._is_shallow():
                fix = f"this clone is shallow, so fetch that branch and the history ({_FETCH_ALL})"
            raise GitError(f"git knows no commit {ref!r}: {fix}")
        base = _run(self.top, "merge-base", commit, "HEAD").stdout.decode().strip()
        if base:
            return base
        if self._is_shallow():
            raise GitError(f"this clone is too shallow to see where it left {ref!r}: {_FETCH_ALL}")
        raise GitError(f"HEAD has no ancestor in common with {ref!r}: name the branch it came from")

    def _is_shallow(self) -> bool:
        return _read(self.top, "rev-parse", "--is-shallow-repository").strip() == b"true"

    def changed_since(self, base: str) -> dict[Path, str | None]:
        """The Python files that may differ in the work tree, each with its blob then, if any."""
        untracked = _read(self.top, "ls-files", "-z", "--others", "--exclude-standard", "*.py")
        blobs: dict[bytes, str | None] = dict.fromkeys(untracked.split(b"\0")[:-1])
        listed = _read(self.top, "diff-index", "-z", "--no-renames", base, "--", "*.py")
        fields = listed.split(b"\0")
        for header, name in zip(fields[:-1:2], fields[1::2], strict=True):
            old_mode, _, blob, *_ = header.decode().split()
            blobs[name] = blob if old_mode.startswith(":100") else None
        return {self.top / os.fsdecode(name): blob for name, blob in sorted(blobs.items())}

    def modules_named(self, names: Collection[str]) -> list[Path]:
        """The tracked files that such a module could be, in any directory."""
        patterns = [f":(glob)**/{name}.py" for name in names if name != "*"]
        listed = _read(self.top, "ls-files", "-z", "--", *patterns) if patterns else b""
        return [self.top / os.fsdecode(name) for name in listed.split(b"\0")[:-1]]

    def contents(self, blobs: Sequence[str]) -> list[bytes]:
        wanted = "".join(f"{blob}\n" for blob in blobs).encode()
        answer = io.BytesIO(_read(self.top, "cat-file", "--batch", input=wanted))
        found = []
        for blob in blobs:
            size = answer.readline().split()[-1]
            if not size.isdigit():
                raise GitError(f"this clone lacks the object {blob}: fetch it without a filter")
            found.append(answer.read(int(size) + 1)[:-1])
        return found
