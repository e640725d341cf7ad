"""The fonts of the report's figures."""

import tempfile
from functools import cache
from pathlib import Path

from fontTools import subset  # type: ignore[import-untyped]
from matplotlib import font_manager

FULL_FONT, SMALL_FONT = "DejaVu Sans", "DejaVu Sans Subset"
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "PingFang SC", "Microsoft YaHei")
# Latin, Greek, Cyrillic and symbols, which need no shaping. Text beside a formula gets only the first font.
_PLAIN_CHARACTERS = [*range(0x20, 0x300), *range(0x370, 0x530), *range(0x1E00, 0x2300)]


def font_families() -> list[str]:
    """Each character is drawn by the first of these that has it."""
    _register_small_font()
    installed = font_manager.get_font_names()
    return [SMALL_FONT, FULL_FONT, *(font for font in _CJK_FONTS if font in installed), "sans-serif"]


@cache
def _register_small_font() -> tempfile.TemporaryDirectory[str]:
    """Every PDF cuts its glyphs out of a font anew, which from the full one costs more than all drawing.

    The cache keeps the font's folder until the process ends.
    """
    options = subset.Options(glyph_names=True, recommended_glyphs=True, notdef_outline=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=_PLAIN_CHARACTERS)
    folder = tempfile.TemporaryDirectory(prefix="routelab-font-")
    path = Path(folder.name, "font.ttf")
    with subset.load_font(font_manager.findfont(FULL_FONT), options) as font:
        subsetter.subset(font)
        font.save(path)
    font_manager.fontManager.ttflist.append(font_manager.FontEntry(str(path), name=SMALL_FONT))
    return folder
