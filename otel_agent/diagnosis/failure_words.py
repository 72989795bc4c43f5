"""Tell whether an answer mentions a failure, in English or Chinese."""

import re

# This is broad on purpose, because an admission that we miss would become a false finding.
_ADMISSION = re.compile(
    r"\b(?:no|not|none|nothing|never|cannot|without|but|however|although|though|instead|only"
    r"|null|false|down|later|again|retry|issues?|problems?|sorry|afraid|seems?|appears?|offline"
    r"|un(?:able|available|fortunately|known|success|reach|respons|author|support|recogni|confirm"
    r"|verif|clear|certain|expected)\w*|(?:fail|error|exception|apolog|trouble|difficult|invalid"
    r"|incorrect|missing|den[iy]|declin|reject|refus|block|forbid|expir|exceed|insufficient|limit"
    r"|timeout|timed|outage|broke|crash|wrong|snag|hiccup|glitch|requir|need|already|out of"
    r"|cancel|permission|restrict|lack|busy)\w*)\b|n['\N{RIGHT SINGLE QUOTATION MARK}]t\b"
    r"|[?\N{FULLWIDTH QUESTION MARK}]|\bplease\b"
    r"|[无未没不错败歉请但]|[無沒錯敗請]|超[时時]|[异異]常|[问問][题題]|故障|拒[绝絕]|稍[后後]",
    re.IGNORECASE,
)
# Answers end in these phrases whether or not anything failed, so they are ignored.
_COURTESY = re.compile(
    r"(?:(?:please )?let me know if|if you (?:need|have) any|feel free to)[^.!?\n]{0,120}"
    r"|anything else[^.!?\n]{0,60}\?",
    re.IGNORECASE,
)
_ENGLISH = re.compile(
    r"\b(?:the|your?|it|is\s+\d|are|been|have|and|with|this|that|successfully)\b", re.IGNORECASE
)
_HAN = re.compile("[\u4e00-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")


def admits_failure(text: str) -> bool | None:
    """Whether an answer says that something went wrong. None in a language that we cannot read."""
    text = text if len(text) <= 8_000 else f"{text[:4_000]} {text[-4_000:]}"
    if _ADMISSION.search(_COURTESY.sub("", text)):
        return True
    english = _ENGLISH.search(text) or (text.isascii() and 0 < len(text.split()) <= 2)
    chinese = _HAN.search(text) and not _KANA.search(text)
    return False if english or chinese else None
