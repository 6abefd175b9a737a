import pytest

pytest.importorskip("kserve", reason="serving is the extra [serve]")

from benchmarks.server_process import ServerProcess
from tests.serving import graphs


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Several models, without batching, and with limits that a test can reach."""
    paths = graphs.save(
        tmp_path_factory.mktemp("served"),
        encoder=graphs.per_tensor_encoder(),
        echo=graphs.echo(),
        floats=graphs.echo({"FP32": "float"}),
        bfloats=graphs.echo({"BF16": "bfloat16"}),
        counter=graphs.counter(),
    )
    with ServerProcess(*paths, "--threads=1", "--device=cpu", "--max-queue=3", "--max-request-mib=1") as process:
        yield process
