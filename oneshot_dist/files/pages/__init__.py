"""Self-contained HTML pages. Every value is escaped, and a page may load nothing from anywhere."""

import base64
from typing import Any

import jinja2


def _data_url(content: bytes | str, kind: str = "jpeg") -> str:
    data = content.encode() if isinstance(content, str) else content
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def render_page(name: str, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["data_url"] = _data_url
    pages.filters["percent"] = lambda share: "-" if share is None else f"{share:.1%}"
    pages.filters["count"] = "{:,}".format
    return pages.get_template(name).render(values)
