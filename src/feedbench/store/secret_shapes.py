"""Recognises a secret by its look or by the words before it, which also finds one that a job read or made itself."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_NAME = r"pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|private|account)[-_ ]?key|authorization|cookie"
_SECRET_NAME = re.compile(
    rf"(?:{_NAME})(?![a-z])|(?<![a-z])(?:pass|pwd?|key|auth|creds?|pin|sig|signature)(?![a-z])", re.IGNORECASE
)
_QUOTED = r"""b?(?P<quote>["'])(?P<secret>(?:\\.|(?!(?P=quote)).)+)"""
_SHAPES = (
    re.compile(r"://(?P<secret>[^\s/@:]*:\S+|[^\s/@:]{12,})@"),
    re.compile(r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z))", re.DOTALL),
    re.compile(r"(?P<secret>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE),
    re.compile(rf"""(?:{_NAME})["']?[ \t]*[=:][ \t]*{_QUOTED}""", re.IGNORECASE),
)
# In code, these would match `token = args.token`.
_PROSE_SHAPES = (
    re.compile(rf"""(?:{_NAME})(?:["'],| is)? {_QUOTED}""", re.IGNORECASE),
    re.compile(rf"""(?:{_NAME}|\bpwd)["']?(?:=|: )(?:(?:Bearer|Basic) )?(?P<secret>[^\s"'&;]+)""", re.IGNORECASE),
    re.compile(rf"""(?:{_NAME}|\bkey|\bBearer)(?: is)? (?P<secret>(?=[^\s"']*[\d_-])[^\s"']{{6,}})""", re.IGNORECASE),
    re.compile(r"""://[^\s?"']+\?(?P<secret>[^\s"']+)"""),
)
_WORDS = (re.compile(r"[A-Za-z0-9_+-]{8,}={0,2}"), re.compile(r"(?<![\w/.-])[A-Za-z0-9+][A-Za-z0-9+/]{31,}={0,2}"))
_ISSUED = re.compile(r"(?:[spr]k|gh[opsur]|glpat|xox[a-z]|tok)[-_].{10,}")
_SAYS_SO = re.compile(r"(?=.*\d)(?=.*(?:secret|passw|token[-_])).{12,}", re.IGNORECASE)
_UNBROKEN = re.compile(r"[0-9a-f]{16,}|[A-Z0-9]{20,}|[a-z0-9]{24,}|[A-Za-z0-9]{48,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LETTER_BESIDE_DIGIT = re.compile(r"(?<=[A-Za-z])\d|(?<=\d)[A-Za-z]")
_IRREGULARITIES = 4
"""Names such as ResNet50V2 and Conv2DBackpropInput have up to three."""


def is_secret_name(name: str) -> bool:
    """Whether the name of an option, a parameter or a variable says that its value is secret."""
    return _SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)) is not None


def secret_spans(text: str, is_code: bool = False) -> Iterator[Span]:
    for shape in _SHAPES if is_code else (*_SHAPES, *_PROSE_SHAPES):
        yield from (match.span("secret") for match in shape.finditer(text))
    for words in _WORDS:
        yield from (word.span() for word in words.finditer(text) if is_token(word[0]))


def is_token(word: str) -> bool:
    """Whether a word looks generated, or has the prefix of a common kind of key."""
    parts = re.findall(r"[A-Za-z0-9]{6,}", word)
    short_syllables = sum(len(syllable) <= 2 for part in parts for syllable in _SYLLABLE.findall(part))
    changes = max((len(_LETTER_BESIDE_DIGIT.findall(part)) for part in parts), default=0)
    irregular = max(short_syllables, changes) >= _IRREGULARITIES
    return (
        irregular or bool(_ISSUED.fullmatch(word) or _SAYS_SO.fullmatch(word)) or any(map(_UNBROKEN.fullmatch, parts))
    )
