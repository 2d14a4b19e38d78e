"""Reads and builds the RDF/XML in which XMP is written."""

from functools import cache
from typing import Any

from lxml import etree

OUR_NAMESPACES = {
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "oneshot": "urn:oneshot-dist:xmp:1#",
}
_NAMESPACES = OUR_NAMESPACES | {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
}
EMPTY = (
    f'<x:xmpmeta xmlns:x="{_NAMESPACES["x"]}"><rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}"/></x:xmpmeta>'
).encode()
_MAX_BYTES = 64 << 20

Element = etree._Element


def parse(data: bytes) -> Element:
    """Returns the `rdf:RDF` element. Raises ValueError for a file that is not XMP."""
    if len(data) > _MAX_BYTES:
        raise ValueError(f"larger than {_MAX_BYTES >> 20} MiB")
    try:
        root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, no_network=True))
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not well-formed XML: {error}") from None
    if not (found := find(root, "descendant-or-self::rdf:RDF")):
        raise ValueError("XML, but not XMP")
    return found[0]


def serialise(rdf: Element) -> bytes:
    for description in find(rdf, "rdf:Description[not(*) and count(@*) = count(@rdf:about)]"):
        rdf.remove(description)
    document = rdf.getroottree()
    etree.indent(document, " ")
    return etree.tostring(document, encoding="utf-8") + b"\n"


def find(element: Element, path: str) -> Any:
    return _compiled(path)(element)


@cache
def _compiled(path: str) -> etree.XPath:
    return etree.XPath(path, namespaces=_NAMESPACES)


def field(structure: Element, name: str) -> str:
    """Returns a field's text, or "" if there is none. XMP allows it as an element or as an attribute."""
    return find(structure, f"string(.//{name} | .//@{name})").strip()


def remove_field(structure: Element, name: str) -> None:
    for element in find(structure, f".//{name}"):
        element.getparent().remove(element)
    for element in find(structure, f"descendant-or-self::*[@{name}]"):
        del element.attrib[qualified(name)]


def remove_item(item: Element) -> None:
    """Removes an item from its list, and with the last item the property that holds the list."""
    is_last = len(find(item, "../*")) == 1
    emptied = find(item, "ancestor::*[parent::rdf:Description/parent::rdf:RDF]") if is_last else []
    for element in (item, *emptied):
        find(element, "..")[0].remove(element)


def values(element: Element) -> list[tuple[str, str]]:
    """Returns every value below the element with its field's name, however the XML is laid out.

    The fields of a list item make one value, so that swapping two regions' names is a change.
    """
    syntax = qualified("rdf:about"), qualified("rdf:parseType")
    found = [(str(name), str(text)) for name, text in element.items() if name not in syntax]
    found.append((str(element.tag), (element.text or "").strip()))
    for child in element.iterchildren("*"):
        if child.tag == qualified("rdf:li"):
            found.append(("item", "\0".join(part for pair in values(child) for part in pair)))
        else:
            found += values(child)
    return sorted((name, text) for name, text in found if text)


def qualified(prefixed: str) -> str:
    prefix, name = prefixed.split(":")
    return f"{{{_NAMESPACES[prefix]}}}{name}"


def add_child(parent: Element, name: str, text: str | None = None) -> Element:
    prefix = name.partition(":")[0]
    child = etree.SubElement(parent, qualified(name), nsmap={prefix: _NAMESPACES[prefix]})
    child.text = text
    return child


def add_structure(parent: Element, name: str, fields: dict[str, str] | None = None) -> Element:
    structure = add_child(parent, name)
    structure.set(qualified("rdf:parseType"), "Resource")
    for field_name, text in (fields or {}).items():
        add_child(structure, field_name, text)
    return structure


def add_description(rdf: Element) -> Element:
    about = next(iter(find(rdf, "*/@rdf:about")), "")
    return etree.SubElement(
        rdf, qualified("rdf:Description"), {qualified("rdf:about"): about}, OUR_NAMESPACES
    )
