"""Tumour tracking and beam gating from a linac's kV imager. Research software, not a medical device.

The Python interface, which docs/python.md teaches:

    open_scan, frames_from, read_plan, read_record, import_kim, simulate     inputs
    track, infer, replay, start_pipeline                                     the service's own code, offline
    study, cohort                                                            many fractions
    plot, plot_frame                                                         figures

Each name is imported when it is first used (Scientific Python's SPEC 1), so the service loads none of them.
`__init__.pyi` lists the same names for type checkers.
"""

from importlib import import_module

_HOMES = {
    "kvtrack.errors": ("InputError",),
    "kvtrack.frame": ("Breathing", "Exposure", "Frame", "LostFrame", "Sightings", "Tick"),
    "kvtrack.geometry": ("View",),
    "kvtrack.motion.methods": ("DepthMethod",),
    "kvtrack.motion.ray": ("Ray", "point_on"),
    "kvtrack.pipeline": ("Pipeline",),
    "kvtrack.plan": ("Plan",),
    "kvtrack.safety.result": ("Hold", "Result", "State"),
    "kvtrack_tools.analysis.kim_import": ("import_kim",),
    "kvtrack_tools.cohort.tables": ("cohort",),
    "kvtrack_tools.interface.frames": ("frames_from", "open_scan"),
    "kvtrack_tools.interface.plots": ("plot", "plot_frame"),
    "kvtrack_tools.interface.simulation": ("simulate",),
    "kvtrack_tools.interface.studies": ("study",),
    "kvtrack_tools.interface.tables": ("measurements", "positions_table"),
    "kvtrack_tools.interface.tracking": ("infer", "read_plan", "read_record", "replay", "start_pipeline", "track"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOME_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
