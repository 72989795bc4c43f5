"""Find the secrets that only their label gives away, as in `Pwd=x;` or `"token": "x"`.

The text may be JSON inside JSON to any depth, so a quote or a line break may follow backslashes.
No span takes in half of an escape, or a quote that ends a string, so JSON stays valid without it.

Replay scrubs stored text again before comparing it. So a rule may grow, but it must go on finding
what it found before, and it must treat `[scrubbed]` as it would the secret.
"""

import re
import string
from collections.abc import Iterator

Span = tuple[int, int]


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def _after(anchor: str, words: str, joints: tuple[str, ...] = ("", "[_-]")) -> str:
    """Match the end of `anchor` where one of `words` comes before it."""
    return "|".join(f"(?<={word}{joint}{anchor})" for word in words.split() for joint in joints)


_QUOTE = r"""\\*+["']"""
_ASSIGNS = rf"(?P<closed>{_QUOTE})?(?P<sign>[ \t]{{0,4}}[:=][ \t]{{0,4}}|>)"
_LONGEST_LABEL = 24
_KEY_KINDS = (
    "api secret access account private shared signing encryption master license subscription"
    " client auth app admin"
)
_PASS_KINDS = "db smtp mail ftp user admin root redis mysql auth store"
# `re` finds fixed text many times faster than a choice. So each pattern opens with the last word
# of a label, and looks back for the rest.
_LABELS = {
    anchor.encode(): _compile(f"{anchor}{rest}{_ASSIGNS}")
    for anchor, rest in {
        "key": r"""(?<=[\w -]key)(?=[ \t\\"':=>b_-])"""  # a quick test before the long choice
        rf"(?:{_after('key', _KEY_KINDS)}|(?<=api key)"
        r"|(?<=_key)(?==)(?P<any_key>))(?:[_-]?base|-data)?",
        "token": "",
        "secret": "",
        "pass": f"(?:w(?:or)?d|[_ -]?phrase|{_after('pass', _PASS_KINDS)})",
        "pwd": "",
    }.items()
}
# In these the secret is the only group.
_PHRASES = {
    anchor.encode(): _compile(anchor + rest)
    for anchor, rest in {
        "bearer ": r"(?=[\w.~+/=-]{0,200}\d)([\w.~+/=-]{8,})",
        "authorization": rf"(?:{_QUOTE})?: ?(?:{_QUOTE})?"
        r"(?:(?:basic|bearer|token|apikey|bot) |(?=[\w.~+/=-]{0,200}\d)(?=[\w.~+/=-]{16}))"
        r"([\w.~+/=-]{8,})",
        "://": r"""[^\s"'\\/:@]{0,200}:([^\s"'\\/@]{1,200})@""",
        "=": r"(?:(?<=[?&](?:key|sig)=)|(?<=signature=))([\w%.~+/=-]{16,})",
    }.items()
}

_COOKIE_HEADER = _compile(
    rf"cookie(?:{_QUOTE},|(?:{_QUOTE})?[ ]?[:=]) {{0,4}}(?P<list>\[(?:\s|\\+n)*+)?(?:{_QUOTE})?"
)
_COOKIES = _compile(r"""[\w.%-]{1,100}+=(?!=)(?:[^\r\n\0"'\\]|(?<==)(\\*+")[\w.%+/=|-]++\1)++""")
_NEXT_IN_LIST = _compile(rf"{_QUOTE},(?:\s|\\+n)*+{_QUOTE}")

# A quote that punctuation or a space follows is the end of a string, as in "Your password:"}.
_OPENS = r"(?![\s,:}\])])"
_QUOTED = _compile(
    rf'(?P<depth>\\*+)"{_OPENS}'
    r'((?:[^"\\\n]|(?P=depth)\\(?:(?P=depth)["\\]|[^"\\\n])|\\u[0-9a-f]{4})++)'
    rf"""|\\*+'{_OPENS}((?:[^"'\\\n]|\\++u[0-9a-f]{{4}})++)"""
)
_IN_ELEMENT = _compile(r"""([^\s"\\<][^\n"\\<]{0,200}+)</""")
_LETTERS_AND_DIGITS = _compile(
    r"""(?=[^\s"'\\&,;]{0,200}\d)(?=[^\s"'\\&,;]{0,200}[a-z])[^\s"'\\&,;(){}\[\]]{6,}"""
)
_JSON_NUMBER = _compile(r"-?[\d.]++e[+-]?\d++(?![a-z])")

# The forms of an unquoted value in a connection string, an env file or YAML.
_WORD = r"""(?:[^\s\0"'`\\;&,]|[&,](?![\w.-]{1,40}=)(?=[^\s\0"'\\])|\\++u[0-9a-f]{4}){1,256}+"""
_LINE_END = r"""(?=[ \t]{0,8}(?:[\r\n\0"'`#]|\\++[nr"']|\Z))"""
_CONNECTION_VALUE = _compile(r"""\{[^\n\0"\\}]{1,256}+\}|[^\n\0"'\\;=(]{1,256}+(?=;)""")
_ENV_VALUE = _compile(rf"{_WORD}(?!,\s|,\\|,\Z)")
_LINE_VALUE = _compile(_WORD + _LINE_END)
_FIELD_VALUE = _compile(rf"{_WORD}(?:{_LINE_END}|(?=[,;]? {{1,4}}[\w-]{{1,40}}[:=]))")
_PHRASE_VALUE = _compile(rf"""[^\r\n\0"'\\#|=]{{1,256}}(?<! ){_LINE_END}""")
_CODE = _compile(
    r"[$%<>{(\[*|=:~!-](?<!\[(?=scrubbed\]))"  # a placeholder, a mask or an operator
    r"|(?:[\w.]+|\[scrubbed\])[(\[<]|[^(]*[):]$"  # a call, an index or the end of a call
    r"|[a-z_.]+\.\w*(?:key|token|secret|pass|pwd)\w*$"  # an attribute that holds the secret
    r"|(?:str|string|bytes|int|bool|boolean|any|secretstr|secretbytes|text|number|object|token"
    r"|none|null|nil|undefined|true|false|yes|no|required|optional|\.\.\.)\W*$"
)

_NAME_CHARS = (string.ascii_lowercase + string.digits + "_-").encode()
_HARMLESS_TOKEN = _compile(
    r"(?:page|next|continuation|pagination|sync|resume|cursor|progress|cancel|cancellation"
    r"|eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|first|last|max|per|input|output)[_-]?$"
)
# A reply with log probabilities calls each piece of its text a "token".
_GAP = r"""(?:\\n|[\s\\"',]){1,80}+"""
_LOGPROB_AFTER = _compile(
    rf"""{_GAP}(?:token_?id[\\"':= ]{{1,12}}\d+{_GAP})?"""
    r"""(?:log_?prob(?:ability)?|top_logprobs|bytes)[\\"']*+[:=] ?[-\d\[n]"""
)
_LOGPROB_BEFORE = _compile(r"""log_?prob(?:ability)?[\\"']*[:=] ?[-+\d.e]+,[\s\\"']*$""")


def labelled_secrets(text: bytes) -> Iterator[Span]:
    """Where the secrets are in `text`. The spans are in no order, and may overlap."""
    lower = text.lower()
    for anchor, phrase in _PHRASES.items():
        if anchor in lower:
            for match in phrase.finditer(lower):
                yield match.span(1)
    for anchor, pattern in _LABELS.items():
        at = lower.find(anchor)
        while at >= 0 and (label := pattern.search(lower, at)):
            at = label.end()
            if span := _secret_after(label, anchor, text):
                yield span
                # Skipping the secret keeps the time linear, but another label may end it.
                at = max(at, span[1] - _LONGEST_LABEL)
    if b"cookie" in lower:
        yield from _cookies(lower)


def _cookies(lower: bytes) -> Iterator[Span]:
    at = 0
    while header := _COOKIE_HEADER.search(lower, at):
        at = header.end()
        while cookies := _COOKIES.match(lower, at):
            yield cookies.span()
            at = cookies.end()
            if header["list"] and (comma := _NEXT_IN_LIST.match(lower, at)):
                at = comma.end()


def _secret_after(label: re.Match[bytes], anchor: bytes, text: bytes) -> Span | None:
    lower, at, sign = label.string, label.end(), label["sign"]
    before = lower[max(label.start() - 80, 0) : label.start()]
    before = before.replace(b"\\n", b"\n").replace(b"\\t", b" ")
    line = before.rstrip(_NAME_CHARS)
    prefix = before[len(line) :]
    if anchor == b"token" and _HARMLESS_TOKEN.search(prefix):
        # In an env file, even SYNC_TOKEN= or INPUT_TOKEN= usually holds a credential.
        is_variable = prefix.endswith(b"_") and label[0].startswith(b"token=")
        if not is_variable or prefix.endswith(b"page_"):
            return None
    if anchor == b"pwd" and lower[at : at + 8].lstrip(b"\\\"'").startswith((b"/", b"~")):
        return None  # the working directory
    if anchor == b"key" and label["any_key"] is not None:
        # STRIPE_KEY=... is a secret, and sort_key=... is not.
        value = text[label.start() : at].isupper() and _LETTERS_AND_DIGITS.match(lower, at)
        return value.span() if value else None
    if sign == b">":
        value = line.endswith(b"<") and _IN_ELEMENT.match(lower, at)
        return value.span(1) if value else None
    is_plain_token = anchor == b"token" and not prefix and not line.endswith((b"?", b"&"))
    if value := _QUOTED.match(lower, at):
        if is_plain_token and (
            _LOGPROB_AFTER.match(lower, value.end()) or _LOGPROB_BEFORE.search(line)
        ):
            return None
        return value.span(value.lastindex or 0)
    spans = []
    if not label["closed"] and (value := _unquoted_value(label, anchor, line, prefix)):
        spans.append(value.span())
    if value := _LETTERS_AND_DIGITS.match(lower, at):
        is_call = is_plain_token and lower.startswith((b"(", b"["), value.end())
        if not is_call and not (label["closed"] and _JSON_NUMBER.fullmatch(value[0])):
            spans.append(value.span())
    return max(spans, default=None)


def _unquoted_value(
    label: re.Match[bytes], anchor: bytes, line: bytes, prefix: bytes
) -> re.Match[bytes] | None:
    """A value of any shape, where the text around it is configuration and not code or prose."""
    lower, at, sign = label.string, label.end(), label["sign"]
    name = prefix + lower[label.start() : label.start("sign")]
    if sign == b"=":
        if line.rstrip().endswith(b";") and (value := _CONNECTION_VALUE.match(lower, at)):
            return value if value[0] != name else None
        form = _ENV_VALUE
    elif b"=" in sign:
        if not _starts_line(line):
            return None  # An INI file is not indented, and most code is.
        form = _LINE_VALUE
    elif name.endswith(b"phrase"):
        form = _PHRASE_VALUE
    elif anchor in (b"pass", b"pwd"):
        form = _FIELD_VALUE
    elif prefix or _starts_line(line.rstrip(b" \t-")):
        form = _LINE_VALUE
    else:
        return None  # "Unexpected token: x" is prose.
    value = form.match(lower, at)
    if value is None or _CODE.match(value[0]) or (anchor == b"token" and value[0].isdigit()):
        return None
    # `password=password` passes a variable on.
    return value if value[0].replace(b"_", b"") != name.replace(b"_", b"") else None


def _starts_line(before: bytes) -> bool:
    return not before or before.endswith((b"\n", b"\0", b'"'))
