"""Commands that are printed for the user to paste."""

import re
import shlex
import sys


def command(*words: object) -> str:
    """The `slicewise` command of these words, each of which the user's shell reads as it stands."""
    return " ".join(["slicewise", *(_quoted(str(word)) for word in words)])


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    # PowerShell and cmd both take double quotes, but expand these characters within them.
    if not re.search('[$`%!"\u201c-\u201e]', word) and not word.endswith("\\"):
        return f'"{word}"'
    # PowerShell expands nothing within single quotes, among which it counts the typographic ones.
    return "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word))
