"""Reads model files, by a name on the Hugging Face Hub or from a path."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location


class HubFile(NamedTuple):
    repository: str
    file: str
    sha256: str


HUB_FILES = {
    "yunet": HubFile(
        "opencv/face_detection_yunet",
        "face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    ),
    "sface": HubFile(
        "opencv/face_recognition_sface",
        "face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    ),
    "imagenet": HubFile(
        "timm/resnet34.a1_in1k",
        "model.safetensors",
        "829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2",
    ),
}


def read_model_file(name_or_path: str, option: str) -> bytes:
    """`option` is how the user passes a file of their own, for the error messages."""
    if name_or_path in HUB_FILES:
        return _download(HUB_FILES[name_or_path], option)
    location = Location.of(name_or_path)
    if not location.is_file():
        raise OneShotError(f"{location}: no such file (from {option})")
    return location.read()


def _download(wanted: HubFile, option: str) -> bytes:
    from huggingface_hub import hf_hub_download

    remedy = (
        f"Fetch https://huggingface.co/{wanted.repository}/resolve/main/{wanted.file} "
        f"another way, and pass its path with {option}."
    )
    try:
        path = Path(hf_hub_download(wanted.repository, wanted.file))
    except Exception as error:  # The hub's client also lets its HTTP library's errors through.
        raise OneShotError(f"cannot download {wanted.file} ({type(error).__name__}). {remedy}") from None
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != wanted.sha256:
        raise OneShotError(f"{path}: its SHA-256 is not the expected {wanted.sha256}. Delete it. {remedy}")
    return data
