"""Asks git what changed. Only plumbing that reads: `git diff` and `git status` write the index."""

from __future__ import annotations

import hashlib
import io
import os
import subprocess
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

# A git hook inherits these. They name another directory, or make `check-ignore` refuse a path.
_SET_BY_HOOKS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"} | {
    f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")
}
# The tags of `git ls-files -v` for what git takes as unchanged without looking: a file outside a
# sparse checkout, and one that is assumed unchanged, as under `core.ignoreStat`.
_SKIPPED = b"S", b"s"
_UNWATCHED = *_SKIPPED, b"h"
_FETCH_ALL = "`git fetch --unshallow`, or `fetch-depth: 0` in the checkout step"


class GitError(Exception):
    """git could not answer. The message has the fix."""


class OldFile(NamedTuple):
    blob: str
    mode: int = 0  # its permissions, if they were others than now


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
        # Given several heads, git answers for the merge of them that is yet to be committed.
        base = _run(self.top, "merge-base", commit, "HEAD", *self._merging).stdout.decode().strip()
        if base:
            return base
        if self._is_shallow():
            raise GitError(f"this clone is too shallow to see where it left {ref!r}: {_FETCH_ALL}")
        raise GitError(f"HEAD has no ancestor in common with {ref!r}: name the branch it came from")

    @property
    def _merging(self) -> list[str]:
        name = _read(self.top, "rev-parse", "--git-path", "MERGE_HEAD").removesuffix(b"\n")
        path = self.top / os.fsdecode(name)
        return path.read_text().split() if path.exists() else []

    def _is_shallow(self) -> bool:
        return _read(self.top, "rev-parse", "--is-shallow-repository").strip() == b"true"

    @cached_property
    def _index(self) -> dict[str, bytes]:
        """Each name's tag, mode and blob. As they come, for there may be a million."""
        listed = _read(self.top, "ls-files", "-z", "-v", "--stage").split(b"\0")[:-1]
        records = (record.partition(b"\t") for record in listed)
        return {os.fsdecode(name): header for header, _, name in records}

    def _header(self, path: Path) -> bytes:
        is_inside = path.is_relative_to(self.top)
        return self._index.get(path.relative_to(self.top).as_posix(), b"") if is_inside else b""

    def changed_since(self, base: str, in_use: Collection[Path] = ()) -> dict[Path, OldFile | None]:
        """The files that may differ in the work tree, each as it was, if it was there.

        Those of `in_use` that git ignores are new too.
        """
        others = _read(self.top, "ls-files", "-z", "--others", "--exclude-standard")
        untracked = [self.top / os.fsdecode(name) for name in others.split(b"\0")[:-1]]
        for path in in_use:
            # A submodule is an entry of the index, and so a parent of its files.
            if path.is_relative_to(self.top) and not any(map(self.tracks, (path, *path.parents))):
                untracked.append(path)
        files: dict[Path, OldFile | None] = dict.fromkeys(untracked)
        for entry, header in self._index.items():
            if header.startswith(_UNWATCHED) and not self.is_left_out(self.top / entry):
                _, mode, blob, _ = header.decode().split()
                if mode.startswith("100"):
                    files[self.top / entry] = OldFile(blob)
        fields = _read(self.top, "diff-index", "-z", "--no-renames", base, "--").split(b"\0")
        for header, name in zip(fields[:-1:2], fields[1::2], strict=True):
            was, now, blob, *_ = header.decode().removeprefix(":").split()
            old = OldFile(blob, int(was[3:], 8) if was != now else 0)
            files[self.top / os.fsdecode(name)] = old if was.startswith("100") else None
        return dict(sorted(files.items()))

    def tracks(self, path: Path) -> bool:
        return bool(self._header(path))

    def ignores(self, path: Path) -> bool:
        if self.tracks(path):
            return False
        return _run(self.top, "check-ignore", "--quiet", "--", str(path)).returncode == 0

    def head(self) -> str:
        return _read(self.top, "rev-parse", "HEAD").decode().strip()

    def is_left_out(self, path: Path) -> bool:
        """Whether the file belongs to the project, but not to this sparse checkout."""
        return self._header(path).startswith(_SKIPPED) and not path.exists()

    def modules_named(self, names: Collection[str]) -> list[Path]:
        """The tracked files that such a module could be, in any directory."""
        files = {f"{name}.py" for name in names}
        return [self.top / name for name in self._index if name.rpartition("/")[2] in files]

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


class Difference(NamedTuple):
    """A work tree against a merge base. `files` are those that may differ."""

    repository: Repository
    base: str
    files: dict[Path, OldFile | None]

    @classmethod
    def since(cls, ref: str, directory: Path, in_use: Collection[Path] = ()) -> Difference:
        repository = Repository.around(directory)
        base = repository.merge_base(ref)
        return cls(repository, base, repository.changed_since(base, in_use))

    def old_contents(self, paths: Iterable[Path]) -> dict[Path, bytes | None]:
        """Of those that really differ: git also lists a file that was only touched."""
        old: dict[Path, bytes | None] = {path: None for path in paths if not path.is_symlink()}
        files = {path: file for path in old if (file := self.files[path])}
        blobs = [file.blob for file in files.values()]
        old.update(zip(files, self.repository.contents(blobs), strict=True))
        return {
            path: content
            for path, content in old.items()
            if content != content_of(path) or self.old_mode(path)
        }

    def old_mode(self, path: Path) -> int:
        return file.mode if (file := self.files[path]) else 0

    def fingerprint(self, is_test_code: Callable[[Path], bool]) -> str:
        """The same in two checkouts that have the same Python files against the same base."""
        digest = hashlib.sha256()
        tracks = self.repository.tracks
        ours = (p for p, old in self.files.items() if old or tracks(p) or is_test_code(p))
        for path in self.old_contents(path for path in ours if path.suffix == ".py"):
            lines = (content_of(path) or b"").splitlines()
            digest.update(repr((path.relative_to(self.repository.top).parts, lines)).encode())
        return f"{self.repository.head()} since {self.base[:12]}, files {digest.hexdigest()[:12]}"


def content_of(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return b""  # unreadable, which whoever wants it will find
