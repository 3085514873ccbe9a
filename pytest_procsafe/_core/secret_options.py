"""Finds the passwords that well-known programs take after a one-letter option.

Only the program tells `mysql -pv` from `mkdir -pv`, so we read on from its name, word by word.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

# With any subcommand but `login`, their -p is a port or a project.
_WITH_LOGIN = "docker|podman|nerdctl|buildah|skopeo|helm|oras|oc|az|cf"
# For each program's name, all that stands before the secret. \0 is the gap between two words.
_BEFORE_THE_SECRET = {
    r"mysql\w{0,16}|mariadb(?:-\w{1,16})?|(?:xtra|maria)backup|my(?:cli|dumper|loader)": (
        r"-p(?!\0)"  # alone, it asks for the password
    ),
    r"mysqladmin|mariadb-admin": r"password\0",
    r"7z[arz]?|(?:un)?rar": r"-p(?!\0)",
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": r"-a\0|(?i:auth|requirepass|masterauth)\0",
    r"mongo(?:sh|dump|restore|export|import|files|stat|top)?|cqlsh|cypher-shell": r"-p(?!\0-)\0?",
    r"sshpass|rabbitmqadmin": r"-p\0?",
    _WITH_LOGIN: r"-p\0?",
    r"curl": (
        r"(?:-[sSfkLvi]*[uUE]\0?|--(?:proxy-)?(?:user|cert)\0)[^:\0]*:"
        r"|-[sSfkLvi]*b\0?(?=[^\0]*=)"  # cookies, unless it names a file of them
    ),
    r"openssl": r"pass:|-[kK]\0",
    r"ldap[a-z]{3,8}": r"-[xLZvc]*w\0?",
    r"ldappasswd|slappasswd": r"-[as]\0?",
    r"keytool": r"-new\0",
    r"ssh-keygen": r"-[NP]\0?",
    r"sqlcmd|bcp|ipmitool|mosquitto_(?:pub|sub|rr)|(?:un)?zip": r"-P\0?",
    r"smbclient|rpcclient": r"(?:-U\0?|--user[=\0])[^%\0]*%",
    r"sqlplus|expdp|impdp": r"\w+/",
}
# It would be the end of a longer word, or a user's name, as in `sudo -u mysql`.
_NO_PROGRAM_AFTER = r"""(?:[\w.-]|-u |-u["'], ["'])\Z"""
_SSHPASS_VALUES = {"-p", "-P", "-f", "-d"}  # its options that take a value
_PUBLISHED_PORT = r"[\d.:]{0,32}\d:\d{1,5}"  # docker run --name mongo -p 27017:27017

# A word of a shell's line, or an item of a Python list. A quote that is followed by a comma or a
# bracket closes the Python string that holds the line.
_QUOTED = r"""\\"[^"\n]*"|"(?!, |\)\B)[^"\n]*"|'(?!, |\)\B)[^'\n]*'"""
_SHELL_WORD = rf"""(?:[ \t]|\\\r?\n)+((?:{_QUOTED}|\\.|[^\s"';|&\\])+)"""
_LIST_ITEM = rf""",\s*((?:{_QUOTED}|[^\s"',\]])+)"""

Span = tuple[int, int]


def in_arguments(argv: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Each argument that ends in a secret: its index, and where in it the secret starts."""
    names = "\0".join(argument.rpartition("/")[2] for argument in argv)
    for programs, before in _BEFORE_THE_SECRET.items():
        if found := re.search(rf"(?<![^\0])(?<!-u\0)(?:{programs})(?![^\0])", names):
            first = names.count("\0", 0, found.start()) + 1
            for index, offset in _in_words(found[0], argv[first:], before):
                yield first + index, offset


def in_text(text: str) -> Iterator[Span]:
    """The secrets of the commands that stand in `text`, as a shell's lines or as Python lists."""
    for programs, before in _BEFORE_THE_SECRET.items():
        name = re.compile(rf"""({programs})(?:(["'])(?=,)|["']?(?=\s))""")
        position = 0
        while found := name.search(text, position):
            if re.search(_NO_PROGRAM_AFTER, text[max(found.start() - 6, 0) : found.start()]):
                position = found.start() + 1
                continue
            word = re.compile(_LIST_ITEM if found[2] else _SHELL_WORD)
            spans, position = [], found.end()
            while next_word := word.match(text, position):
                spans.append(_inside_quotes(next_word))
                position = next_word.end()
            words = [text[start:end] for start, end in spans]
            for index, offset in _in_words(found[1], words, before):
                yield spans[index][0] + offset, spans[index][1]


def _inside_quotes(word: re.Match[str]) -> Span:
    start, end = word.span(1)
    quoted = re.fullmatch(r"""(?s)[bfr]?(["']).*\1""", word[1])
    return (start + quoted.end(1), end - 1) if quoted else (start, end)


def _in_words(program: str, words: Sequence[str], before: str) -> Iterator[tuple[int, int]]:
    if program in _WITH_LOGIN.split("|") and "login" not in words:
        return
    for index, (word, following) in enumerate(pairwise([*words, ""])):
        # The options after sshpass's own are those of the command that it runs.
        is_operand = word[:1] != "-" and (not index or words[index - 1] not in _SSHPASS_VALUES)
        if program == "sshpass" and is_operand:
            return
        if found := re.match(before, f"{word}\0{following}"):
            at, offset = index, found.end()
            if offset > len(word):
                at, offset, word = index + 1, offset - len(word) - 1, following
            if word[offset:] and not re.fullmatch(_PUBLISHED_PORT, word[offset:]):
                yield at, offset
