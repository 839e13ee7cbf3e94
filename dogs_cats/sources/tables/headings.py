"""What a column's heading says about its contents."""

import re
from collections.abc import Sequence

LABEL = re.compile(
    r"(labels?|class|category|target|breed|species|animal|is_?dog|y|标签|类别)([-_ ]?(name|id))?",
    re.IGNORECASE,
)
"""A column with such a heading holds the labels, even beside class folders."""
MAYBE_LABEL = re.compile(
    r"label|class|categor|target|diagnos|^dx$|disease|finding|grade|level|severity|defect|"
    r"choice|truth|^tags?$",
    re.IGNORECASE,
)
"""Beside class folders, a column with such a heading is worth a question."""
NOT_A_LABEL = re.compile(
    r"(.*[-_/ ])?(id|idx|index(_level_0__)?|height|width|depth|channels|rows|cols|shape|format|"
    r"timestamp|unnamed: 0)",
    re.I,
)
"""Such a number beside an image is its place or its size."""
LICENCE = re.compile(r"(?i)(.*[-_ ])?(licen[sc]e|copyright|attribution)([-_ ](id|name|url|type))?")
CREDIT = re.compile(r"(?i)author|photographer|creator|owner|credits?|source|url")
"""In a table that gives a licence, such a column says whom to thank."""
DESCRIPTION = re.compile(
    r"(.*[-_. ])?(captions?|text|sentence|prompt|description|title|alt|comments?|notes?|url|link|"
    r"path|(file|image)[-_ ]?name|file|date|time|datetime|hash|md5|sha[0-9]*|uuid|key)([-_ ]?[0-9]+)?",
    re.IGNORECASE,
)
"""Under such a heading, text that seldom recurs is known to be no label."""
FILE = re.compile(r"id|.*(file|image|img|name|path|photo|文件|图片).*", re.IGNORECASE)
SPLIT = re.compile(r"(.*[-_ ])?(split|subset|partition|usage)|set|data[-_ ]?set", re.IGNORECASE)
TAKEN_TOGETHER = "taken_together"
"""The column that a reader adds where the format itself says which images belong together."""
GROUP = re.compile(
    rf"{TAKEN_TOGETHER}|patient|subject|participant|group|(patient|subject|participant|group|person|lesion|study|exam|"
    r"case|slide|specimen|video)[-_. ]?(id|uid|number|no|nr|code|name)",
    re.IGNORECASE,
)
"""A column with such a heading says which images belong together."""


def _plain(heading: str) -> str:
    return re.sub(r"[\s_#-]+", "", heading).casefold()


def position(heading: Sequence[str], wanted: str) -> int | None:
    """The position of the column headed `wanted`, whatever its case and spacing."""
    if wanted and wanted in heading:
        return heading.index(wanted)
    return next(
        (n for n, cell in enumerate(heading) if _plain(cell) and _plain(cell) == _plain(wanted)),
        None,
    )
