"""LiteRT's optimized kernels, on one thread. Most are the reference kernels, or equal them."""

from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.profiles.litert_optimized import elementwise, products, reduction
from bittrue.arithmetic.rules import Profile, Table, overridden, with_tolerance

# In float32, these sum in another order than the reference kernels, or use other approximations.
_INEXACT = "HardSwish Tanh Logistic Gelu Mean Softmax LogSoftmax L2Pool2D ResizeBilinear"
_TOLERANCE = 2.0**-20
# Arm builds also fuse multiply-adds.
_INEXACT_ON_ARM = "L2Normalization"


def _rules(is_arm: bool) -> Table:
    inexact = f"{_INEXACT} {_INEXACT_ON_ARM * is_arm}".split()
    return overridden(
        LITERT.rules,
        with_tolerance(LITERT.rules, inexact, _TOLERANCE),
        *(family.rules(is_arm) for family in (elementwise, products, reduction)),
    )


LITERT_OPTIMIZED = Profile(
    name="litert-optimized",
    follows="LiteRT's optimized kernels on x86-64, without a delegate",
    checked_against="LiteRT 2.4.1",
    rules=_rules(is_arm=False),
)
LITERT_OPTIMIZED_ARM = Profile(
    name="litert-optimized-arm",
    follows="LiteRT's optimized kernels on aarch64, without a delegate",
    checked_against="LiteRT 2.4.1",
    rules=_rules(is_arm=True),
)

PROFILES = (LITERT_OPTIMIZED, LITERT_OPTIMIZED_ARM)
