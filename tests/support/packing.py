"""Writers of the packed formats, for inputs that no real sample covers."""

import io
import struct
import tarfile

MAGIC = struct.pack("<I", 0xCED7230A)


def record(label, image):
    payload = struct.pack("<IfQQ", 0, label, 0, 0) + image
    cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
    pieces = [
        payload[start:stop] for start, stop in zip([0, *(at + 4 for at in cuts)], [*cuts, None], strict=True)
    ]
    kinds = [1, *[2] * (len(pieces) - 2), 3] if cuts else [0]
    frames = (
        MAGIC + struct.pack("<I", kind << 29 | len(piece)) + piece + bytes(-len(piece) % 4)
        for kind, piece in zip(kinds, pieces, strict=True)
    )
    return b"".join(frames)


def tar(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
