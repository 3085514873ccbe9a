"""What a secret looks like in text, whichever program it is meant for.

Each repeat is bounded, or ends the match, so that a search is linear in the length of any text.
The patterns are for lower case, and are compiled on first use, which a clean run never gets to.
"""

import re

_LOWER_CASE = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}

_PLAIN_NAME = (
    r"secret|token|passw(?:or)?d|passphrase|credential|authorization|cookie|masterauth"
    r"|(?:api|access|private|auth|master|account|license|signing|encryption)[-_]?key"
    r"|(?:require|db|store|key|ssh|admin|root|user)pass|(?:root|bind)pw"
)
# These are also parts of innocent words, such as `keyboard` and `passive`.
_SHORT_NAME = r"(?<![a-z])(?:pass(?:in|out|code)?|key|auth|pw|psk|jwt)(?![a-z])|(?<=[a-z][-_])pwd"
# A `pat` is a personal access token, unless the word before it makes it a pattern.
_ACCESS_TOKEN = r"(?<=[a-z][-_])pat(?![a-z])" + "".join(
    rf"(?<!(?<![a-z]){word}.pat)"
    for word in ("file", "name", "glob", "path", "url", "line", "include", "exclude", "ignore")
)
SECRET_NAME = rf"(?:{_PLAIN_NAME}|{_SHORT_NAME}|{_ACCESS_TOKEN})"

_NAME = rf"{SECRET_NAME}[\w.-]{{0,64}}"
# Where only its place ties a value to a name, a bare `key` or `auth` says too little.
_SURE_NAME = rf"[\w.-]{{0,64}}?(?:{_PLAIN_NAME}|[-_](?:key|pass|pwd|auth))"
_GAP = r"[ \t]{0,64}"
_QUOTE = r"""(?:\\?["'])"""  # escaped, where JSON stands inside a string
_STRING = (
    r"""[bfru]{0,2}(?:(?:"{3}|'{3})(?P<triple>[\s\S]{1,4096}?)(?:"{3}|'{3})"""
    r"""|"(?P<double>(?:\\.|[^"\\\n])*)"|'(?P<single>(?:\\.|[^'\\\n])*)'"""
    r"""|\\"(?P<escaped>[^"\n]*)\\"|["'](?P<unclosed>\w[^\n]*))"""
)
_VALUE = rf"""(?:{_STRING}|(?P<bare>[^\s"']+))"""
_COOKIE = r"""[^\s;="']{1,256}=(?:"[^\s"]{0,4096}"|[^\s;"']*)"""

# In each pattern, the last named group that matched is the secret. The most exact come first.
_PASSWORDS_IN_URLS = [
    r"""://[^\s/:@"']{0,256}:(?P<bare>[^\s/"']{1,4096})@""",
    r"""://[^\s/:@"']{1,256}:(?!\d{1,5}[/?#])(?P<bare>[^\s@"']{1,256})@""",
]
_TOKEN_IN_A_URL = r"""://(?P<bare>[^\s/:@"']{20,4096})@"""  # too long for a user's name
_WITHOUT_A_NAME = [
    *_PASSWORDS_IN_URLS,
    r"""://(?P<bare>[^\s/:@"']{1,4096})@""",
    r""":(?P<bare>[^\s:"']{1,256})@(?:tcp|unix)\(""",  # Go's data source names
    # -u user:VALUE, but not a URL, a uid and gid, or a host and port
    r"""(?<![\w-])(?:-u|--user)(?:[ =]|["'], )["']?(?!(?:[\d.]{1,15}|localhost):\d{1,10}\b)"""
    r"""[^\s:"']{1,256}:(?!//)(?P<bare>[^\s"']+)""",
    r"""\b(?:bearer|authorization: {0,3}\w{1,16}) {1,3}(?P<bare>[^\s"']+)""",
    r"""\bidentified (?:with \w{1,64} )?by '(?P<single>[^'\n]*)'""",
    # A connection string: Uid=me;Pwd=VALUE; but not the shell's PWD=/home/me
    r"""(?:; ?password|(?<![\w-])pwd)=(?!/)(?P<bare>\{(?:\}\}|[^}\n]){0,256}\}"""
    r"""|[^;"'\n]{1,256}(?=;)|[^\s;"']+)""",
    rf"""(?<![\w-])pwd{_QUOTE}?{_GAP}[:=]{_GAP}(?!["']/){_STRING}""",
]
_WITH_A_NAME = [
    r"begin [a-z0-9 ]{0,32}private key(?: block)?-----"
    r"(?:\s|\\n){1,4}(?P<bare>[\w+/=](?:[\w\s+/=:,\\]|-(?!-))*)",
    rf"cookie: {{0,3}}(?P<bare>{_COOKIE}(?:; {{0,3}}{_COOKIE})*)",
    # YAML's block of text, and a line of YAML or ini, whose value may hold spaces
    rf"""(?m)^( {{0,64}})[\w.-]{{0,64}}?{_NAME}: [|>][+-]?\r?\n\1 {{1,8}}"""
    r"(?P<bare>[^\r\n]+(?:\r?\n\1 [^\r\n]*)*)",
    rf"""(?m)^{_GAP}[\w.-]{{0,64}}(?:password|passphrase|secret)(?::|[ \t]{{1,64}}=)[ \t]{{1,64}}"""
    r"""(?P<bare>[^\s"'|>][^\r\n"']*)(?=\r?$)""",
    # name: str = "VALUE"; auth=("me", "VALUE"); setenv("name", "VALUE")
    rf"{_NAME}: (?:str|bytes) = {_STRING}",
    rf"""auth ?= ?\w{{0,32}}\([^,()\n]{{1,256}}, ?{_STRING}""",
    rf"""\(["']{_SURE_NAME}["'], ?{_STRING}""",
    # name=VALUE, name = VALUE, name: VALUE, "name" : VALUE, env["name"] = VALUE, name => VALUE
    rf"{_NAME}(?:(?:{_QUOTE}\]?)?{_GAP}(?:=>|:=|=(?![=>])|:(?=[ \t\"']))|{_QUOTE}{_GAP}:(?!:))"
    rf"{_GAP}{_VALUE}",
    # A header with no space in it, but not a host and port, nor a test's id
    rf"(?:{_PLAIN_NAME}|\bx-[\w-]{{0,32}}(?:key|auth)):(?![:/=]|\d{{1,5}}\b){_VALUE}",
    # --name VALUE, on a shell's line or in a Python list
    rf"""(?<![\w-])--?[\w.-]{{0,64}}?{_NAME}(?:["'],\s{{0,64}}| {{1,8}})(?!-)(?={_VALUE})""",
    rf"\b(?:requirepass|masterauth|rootpw|bindpw)[ \t]{{1,64}}(?!-){_VALUE}",
    r"\b(?:with|encrypted|login) password '(?P<single>[^'\n]*)'",  # SQL
    rf"<{_SURE_NAME}>(?P<bare>[^<\n]{{1,4096}})</",
]


def in_text(text: str) -> list[tuple[int, int]]:
    """Where each secret starts and ends. Of the patterns that find one start, the first counts."""
    text = text.translate(_LOWER_CASE)  # quicker than IGNORECASE, and lower() may change lengths
    has_name = re.search(SECRET_NAME, text)
    return _found_by(_WITHOUT_A_NAME + _WITH_A_NAME if has_name else _WITHOUT_A_NAME, text)


def in_urls(text: str) -> list[tuple[int, int]]:
    """The credentials that are more than a user's name."""
    return _found_by([*_PASSWORDS_IN_URLS, _TOKEN_IN_A_URL], text)


def _found_by(patterns: list[str], text: str) -> list[tuple[int, int]]:
    ends: dict[int, int] = {}
    for pattern in patterns:
        for found in re.finditer(pattern, text):
            ends.setdefault(*found.span(found.lastgroup or 0))
    return list(ends.items())
