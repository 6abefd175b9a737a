"""Run ort-ascend on a simulated chip: python -m tests.ascend.double a2 devices --self-test"""

import sys
import tempfile
from pathlib import Path

from onnxruntime_ep_ascend.cli.main import main
from tests.ascend.double import SOC_NAMES, Cann, build

with tempfile.TemporaryDirectory() as folder:
    Cann(SOC_NAMES[sys.argv[1]]).install(build(Path(folder), "split"))
    sys.exit(main(sys.argv[2:]))
