"""The figures of Montanaro et al., "A comparison of gantry-mounted x-ray based real-time target tracking methods"."""

from typing import NamedTuple

from kvtrack.motion.settings import MethodName

METHOD_LABELS: dict[MethodName, str] = {
    "idc": "IDC",
    "g-pdf": "G-PDF",
    "a-pdf": "A-PDF",
    "kalman": "Kalman",
    "blend": "Blend",
}
PUBLISHED_METHODS: tuple[MethodName, ...] = ("idc", "g-pdf", "a-pdf", "kalman")
WINDOWS_FRAMES = range(100, 701, 100)


def label(method: str) -> str:
    """A user's own method goes by its name."""
    return METHOD_LABELS.get(method, method)


SYNCHRONY = "Paper: Synchrony (inferred)"
CALYPSO = "Paper: Calypso (internal)"
FRACTIONS = {SYNCHRONY: 160, CALYPSO: 28}


class ErrorSummary(NamedTuple):
    """A column of Table 2: inferred minus true."""

    lr_mean_mm: float
    lr_sd_mm: float
    ap_mean_mm: float
    ap_sd_mm: float
    si_mean_mm: float
    si_sd_mm: float
    rms_mm: float
    p95_mm: float


ERRORS: dict[str, dict[MethodName, ErrorSummary]] = {
    SYNCHRONY: {
        "idc": ErrorSummary(0.00, 0.45, 0.01, 0.40, 0.00, 0.01, 0.60, 1.13),
        "g-pdf": ErrorSummary(0.00, 0.32, 0.00, 0.32, 0.00, 0.01, 0.45, 0.74),
        "a-pdf": ErrorSummary(0.02, 0.52, -0.01, 0.44, 0.00, 0.01, 0.68, 1.06),
        "kalman": ErrorSummary(-0.02, 0.43, 0.02, 0.42, 0.00, 0.09, 0.60, 1.07),
    },
    CALYPSO: {
        "idc": ErrorSummary(-0.04, 0.72, 0.00, 0.87, 0.00, 0.02, 1.13, 2.28),
        "g-pdf": ErrorSummary(0.01, 0.59, -0.01, 0.59, 0.00, 0.01, 0.84, 1.72),
        "a-pdf": ErrorSummary(-0.06, 0.91, 0.03, 0.85, 0.00, 0.01, 1.25, 2.64),
        "kalman": ErrorSummary(-0.06, 0.66, 0.04, 0.72, 0.01, 0.06, 0.98, 2.05),
    },
}

# Table 3, in the order of PUBLISHED_METHODS. * is p < 0.05 and ** is p < 0.001.
SPEARMAN = {
    SYNCHRONY: {
        ("range_mm", "lr"): ("0.76**", "0.76**", "0.72**", "0.61**"),
        ("range_mm", "ap"): ("0.66**", "0.60**", "0.68**", "0.55**"),
        ("correlation", "lr"): ("-0.10*", "-0.05", "0.09", "-0.08"),
        ("correlation", "ap"): ("-0.33**", "-0.28**", "-0.21*", "-0.17*"),
        ("bpi", "lr"): ("-0.40**", "-0.31**", "-0.44**", "0.04"),
        ("bpi", "ap"): ("-0.19*", "-0.14", "-0.30**", "-0.02"),
    },
    CALYPSO: {
        ("range_mm", "lr"): ("0.79**", "0.86**", "0.82**", "0.79**"),
        ("range_mm", "ap"): ("0.88**", "0.76**", "0.86**", "0.71**"),
        ("correlation", "lr"): ("-0.42*", "-0.10", "0.13", "0.11"),
        ("correlation", "ap"): ("0.16", "0.37", "0.33", "-0.14"),
        ("bpi", "lr"): ("-0.09", "-0.07", "-0.22", "-0.06"),
        ("bpi", "ap"): ("-0.13", "-0.14", "-0.15", "-0.10"),
    },
}

# Table 4: the 5th, 50th and 95th percentile across fractions.
MOTION = {
    SYNCHRONY: {
        ("range_mm", "lr"): (0.46, 1.79, 5.60),
        ("range_mm", "ap"): (0.70, 2.22, 6.53),
        ("correlation", "lr"): (0.09, 0.65, 0.95),
        ("correlation", "ap"): (0.10, 0.73, 0.95),
        ("bpi", "lr"): (0.10, 0.28, 0.67),
        ("bpi", "ap"): (0.09, 0.21, 0.44),
    },
    CALYPSO: {
        ("range_mm", "lr"): (1.44, 2.30, 6.98),
        ("range_mm", "ap"): (0.94, 3.91, 7.92),
        ("correlation", "lr"): (0.00, 0.54, 0.87),
        ("correlation", "ap"): (0.19, 0.47, 0.88),
        ("bpi", "lr"): (0.20, 0.39, 0.61),
        ("bpi", "ap"): (0.27, 0.40, 0.53),
    },
}
