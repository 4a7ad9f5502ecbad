"""Frame rates as exact fractions."""

import math
from fractions import Fraction

NTSC = Fraction(1000, 1001)


def exact_rate(rate: float, tolerance: float) -> Fraction:
    """Return the NTSC rate that is within a relative `tolerance` of `rate`, or else `rate` as a simple fraction."""
    ntsc = round(rate / NTSC) * NTSC
    return ntsc if math.isclose(rate, ntsc, rel_tol=tolerance) else Fraction(rate).limit_denominator(1001)
