"""Random products against the operators' NumPy oracle, with sizes that the session may or may not be told."""

from collections import Counter

import numpy as np
import pytest

from onnxruntime_ep_ascend import create_session, nodes, placement, run
from tests.ascend.simulation import simulated
from tests.operators.products import MODES, draw_product
from tests.sessions import options


def check(rng, call):
    """Gives the route that the call took."""

    def blurred(array):
        return array.dtype, [None if rng.random() < 0.3 else size for size in array.shape]

    constants = {name: array for name, array in call.inputs.items() if rng.random() < (0.1 if "x1" in name else 0.8)}
    feeds = {name: array for name, array in call.inputs.items() if name not in constants}
    node = nodes.make_node("QuantMatmulV5", {name: name for name in call.inputs}, ["out"], **call.attributes)
    model = nodes.make_model([node], {name: blurred(array) for name, array in feeds.items()}, ["out"], constants)
    session = create_session(model, options(log_severity_level=3), "npu")
    (out,) = run(session, feeds)
    route = placement(session)[-1].route
    if route == "native" and "y_offset" in call.inputs:  # the chip keeps A8W4's sums in float16
        call.bound = call.bound + 2**-8 * np.abs(call.expected).max()
    call.check(out)
    return route


@pytest.mark.parametrize("chip", ["a2", "950", "310p"])
@simulated()
def test_random_calls_match_the_oracle(cann, chip):
    rng = np.random.default_rng(0)
    routes = Counter()
    for mode in list(MODES) * 3:
        aligned = {"k": int(rng.choice([256, 512])), "n": 16} if rng.random() < 0.4 else {}
        routes[check(rng, draw_product(rng, mode, **aligned))] += 1
    assert routes["native"] and routes["cpu"] and (routes["int32"] or chip == "310p"), routes
