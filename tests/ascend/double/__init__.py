"""A stand-in for the CANN libraries that is harder to please than the real ones.

The provider loads it as it loads CANN: from shared libraries under ASCEND_HOME_PATH. Those only forward each call to
the Python here, whose rules and arithmetic follow Huawei's documentation and share nothing with ops/.
"""

from tests.ascend.double.cann import SOC_NAMES, Cann
from tests.ascend.double.libraries import build

__all__ = ["SOC_NAMES", "Cann", "build"]
