"""The examples in the manual, for tests to run."""

import re

from tests.support.workspace import REPOSITORY


def examples(page, language):
    text = (REPOSITORY / page).read_text()
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)


def example(page, language, holding):
    (found,) = (text for text in examples(page, language) if holding in text)
    return found
