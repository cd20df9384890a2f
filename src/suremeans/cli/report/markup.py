"""HTML in which everything is escaped unless this module made it."""

from __future__ import annotations

import html

from suremeans.util.text import printable


class Html(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_="a"` becomes class="a", and `aria_label` becomes aria-label."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    inside = "".join(
        child if isinstance(child, Html) else html.escape(printable(str(child)))
        for child in children
    )
    return Html(f"<{name}{pairs}>{inside}</{name}>")
