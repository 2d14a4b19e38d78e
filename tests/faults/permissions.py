"""Real file permissions, also when the tests run as root."""

import ctypes
import os
from contextlib import contextmanager

_CAPABILITY_VERSION = 0x20080522
_IGNORES_PERMISSIONS = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
_SET_SECURE_BITS = 28
_NO_ROOT = 1  # Without this bit, a new process of root's regains every capability.


@contextmanager
def with_mode(mode, *paths):
    """Gives the paths a mode that binds this thread, and any thread or process that it starts."""
    modes = [path.stat().st_mode for path in paths]
    for path in paths:
        path.chmod(mode)
    try:
        with _bound_by_permissions():
            yield
    finally:
        for path, earlier in zip(paths, modes, strict=True):
            path.chmod(earlier)


@contextmanager
def _bound_by_permissions():
    if os.geteuid() != 0:
        yield
        return
    libc = ctypes.CDLL(None)
    header, capabilities = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    assert libc.prctl(_SET_SECURE_BITS, _NO_ROOT, 0, 0, 0) == 0
    effective = capabilities[0]
    capabilities[0] = effective & ~_IGNORES_PERMISSIONS
    assert libc.capset(header, capabilities) == 0
    try:
        yield
    finally:
        capabilities[0] = effective
        assert libc.capset(header, capabilities) == 0
        assert libc.prctl(_SET_SECURE_BITS, 0, 0, 0, 0) == 0
