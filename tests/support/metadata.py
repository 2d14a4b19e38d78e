"""Metadata as photo software writes it: by ExifTool, or as text in the layout of another program."""

import subprocess
from xml.sax.saxutils import escape, quoteattr

from tests.support.servers import program

_NAMESPACES = """xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"
 xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/"
 xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/"
 xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#" xmlns:stDim="http://ns.adobe.com/xap/1.0/sType/Dimensions#"
"""
WHOLE = 0.5, 0.5, 0.9, 0.9


def exiftool(*commands):
    """Runs several commands, each a list of arguments, in one process."""
    lines = [line for command in commands for line in (*map(str, command), "-execute")][:-1]
    arguments = [program("exiftool"), "-@", "-", "-common_args", "-q", "-n", "-overwrite_original"]
    subprocess.run(arguments, input="\n".join(lines).encode(), check=True)


def mwg(regions, size):
    """ExifTool's argument for regions, each a name with its centre and size."""
    items = ",".join(
        f"{{Name={name},Type=Face,Area={{X={x},Y={y},W={w},H={h},Unit=normalized}}}}"
        for name, (x, y, w, h) in regions
    )
    return f"-RegionInfo={{AppliedToDimensions={{W={size[0]},H={size[1]},Unit=pixel}},RegionList=[{items}]}}"


def xmp(caption=None, persons=(), regions=(), date=None, size=None):
    """A sidecar in Lightroom's layout, which puts simple values in attributes."""
    body = ""
    if caption:
        body += f'<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{escape(caption)}</rdf:li>'
        body += "</rdf:Alt></dc:description>"
    if persons:
        items = "".join(f"<rdf:li>{escape(name)}</rdf:li>" for name in persons)
        body += f"<Iptc4xmpExt:PersonInImage><rdf:Bag>{items}</rdf:Bag></Iptc4xmpExt:PersonInImage>"
    if regions:
        items = "".join(
            f'<rdf:li><rdf:Description mwg-rs:Rotation="0.00000" mwg-rs:Name={quoteattr(name)} '
            f'mwg-rs:Type="Face"><mwg-rs:Area stArea:h="{h}" stArea:w="{w}" stArea:x="{x}" stArea:y="{y}"/>'
            "</rdf:Description></rdf:li>"
            for name, (x, y, w, h) in regions
        )
        body += '<mwg-rs:Regions rdf:parseType="Resource">'
        if size:
            body += (
                f'<mwg-rs:AppliedToDimensions stDim:w="{size[0]}" stDim:h="{size[1]}" stDim:unit="pixel"/>'
            )
        body += f"<mwg-rs:RegionList><rdf:Bag>{items}</rdf:Bag></mwg-rs:RegionList></mwg-rs:Regions>"
    dated = f'photoshop:DateCreated="{date}"' if date else ""
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" {_NAMESPACES} {dated}>{body}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()
