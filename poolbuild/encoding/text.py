"""Text as editors save it."""

import codecs


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 by its mark, with plain newlines. Stray Latin-1 becomes U+FFFD."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
