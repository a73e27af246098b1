"""Refusing a chat template that MNN's own Jinja would render wrongly.

It passes over a filter, a test, a method or a statement that it doesn't know, with no error.
"""

from __future__ import annotations

import re

from poolbuild.errors import UnsupportedError, listing
from poolbuild.ir.chat import Chat

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TAG = re.compile(rf"\{{#.*?#\}}|(\{{[{{%](?:{_STRING}|[^'\"])*?[%}}]\}})", re.DOTALL)
# By the pattern that finds the names of one kind: those that it has, or that change nothing.
_KNOWN = {
    r"\|\s*(\w+)": "capitalize items join length list lower map safe string tojson trim upper",
    r"\bis\s+(?:not\s+)?(\w+)": (
        "boolean defined false iterable mapping none number sequence string true undefined"
    ),
    r"\.(\w+)\s*\(": "endswith lstrip replace rstrip split startswith strip",
    r"^\{%[-+]?\s*(?:end)?(\w+)": "elif else for generation if macro set",
}


def check_template(chat: Chat) -> None:
    tags = [re.sub(_STRING, "''", tag) for tag in _TAG.findall(chat.template or "")]
    unknown = {
        name
        for pattern, known in _KNOWN.items()
        for tag in tags
        for name in re.findall(pattern, tag)
        if name not in known.split()
    }
    if unknown:
        raise UnsupportedError(
            f"its chat template uses {listing(sorted(unknown))}, which MNN's LLM engine lacks",
            "choose litertlm, or put a chat_template.jinja beside it that does without",
            file=chat.label,
        )
