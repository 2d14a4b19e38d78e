"""A perceptual hash of a face's crop, which tells a picture that was saved again from another picture.

It describes one photo, not a person: two photos of the same person differ in it about as much as any two do.
"""

import numpy as np

_BITS = 128
_LOWEST_FREQUENCY = 5  # Lower frequencies have much the same signs in every face.


def face_signatures(spectra: np.ndarray) -> list[bytes]:
    """Returns the signs of the middle frequencies in each face's `face_spectra`."""
    radii = np.hypot(*np.indices(spectra.shape[1:])).ravel()
    order = np.argsort(radii, kind="stable")
    band = order[radii[order] >= _LOWEST_FREQUENCY][:_BITS]
    # Rounding error must not decide the sign of a frequency that a plain crop lacks.
    is_positive = spectra.reshape(len(spectra), -1)[:, band] > 1
    return [bits.tobytes() for bits in np.packbits(is_positive, axis=1)]


def signature_words(signatures: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(signatures), np.uint64).reshape(-1, _BITS // 64)


def differing_bits(words: np.ndarray, signature: bytes) -> np.ndarray:
    """Returns how many bits of a signature differ from each of some `signature_words`."""
    return np.bitwise_count(words ^ signature_words([signature])).sum(1)
