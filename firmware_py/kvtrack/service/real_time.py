"""Settings of the whole process that keep pauses off a frame's path. Applied once, after warm-up."""

import ctypes
import gc
import resource
import sys

GIL_SWITCH_S = 0.0005
"""How long the recorder or a driver may keep the worker or the loop waiting for the interpreter."""
COLLECT_AFTER_OBJECTS = 2000
KEPT_BYTES = 32 << 20

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4


def settle() -> None:
    # A full collection of everything imported takes longer than the budget; `collect_garbage` does the rest.
    gc.freeze()
    gc.disable()
    sys.setswitchinterval(GIL_SWITCH_S)
    # glibc gives each freed frame back to the kernel, and faulting the next one in takes longer than decoding it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES)
        mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def collect_garbage() -> None:
    """For just after a send, when the next frame is furthest off."""
    if not gc.isenabled() and gc.get_count()[0] > COLLECT_AFTER_OBJECTS:
        gc.collect()


def lock_memory() -> bool:
    """Keeps the pages in use from being swapped out, where the limit allows it.

    Under a finite limit later allocations would fail; without MCL_ONFAULT every library would be read in whole.
    """
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY:
        return False
    return bool(ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT) == 0)
