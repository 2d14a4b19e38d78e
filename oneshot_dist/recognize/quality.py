"""Measures the quality of a batch of faces on whichever device holds their crops."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.faces.quality import face_spectra, recognisability


def face_qualities(crops: Tensor, landmarks: np.ndarray, confidences: np.ndarray) -> list[float]:
    """Returns every face's quality. Only the crops' spectra leave the device, in one transfer."""
    as_floats = partial(torch.as_tensor, dtype=torch.float32, device=crops.device)
    spectra = face_spectra(crops, as_floats).cpu().numpy()
    return recognisability(spectra, crops.shape[1], landmarks, confidences).quality.tolist()
