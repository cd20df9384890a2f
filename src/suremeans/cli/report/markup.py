"""HTML in which everything is escaped unless it is `Markup`."""

from markupsafe import Markup, escape

from suremeans.util.text import printable


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`class_="a"` becomes class="a", and `aria_label` becomes aria-label."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
    )
    inside = "".join(c if isinstance(c, Markup) else escape(printable(str(c))) for c in children)
    return Markup(f"<{name}{pairs}>{inside}</{name}>")
