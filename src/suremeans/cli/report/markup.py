"""HTML in which everything is escaped unless it is `Markup`."""

from markupsafe import Markup

from suremeans.util.text import printable


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`class_="a"` becomes class="a", and `aria_label` becomes aria-label."""
    pairs = Markup().join(
        Markup(' {}="{}"').format(key.rstrip("_").replace("_", "-"), value)
        for key, value in attributes.items()
    )
    inside = Markup().join(c if isinstance(c, Markup) else printable(str(c)) for c in children)
    return Markup("<{0}{1}>{2}</{0}>").format(name, pairs, inside)
