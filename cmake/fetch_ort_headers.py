"""Put ONNX Runtime's C headers, which its wheels lack, into a new folder: fetch_ort_headers.py FOLDER"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract

# The oldest release we support. Its headers are the same for every processor, so any host takes this package.
PACKAGE, PLATFORM = "onnxruntime-cpp ==1.24.2 *_cpu", "linux-64"
SHA256 = bytes.fromhex("b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c")


async def fetch(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        found = await Gateway().query(["conda-forge"], [PLATFORM], [PACKAGE], recursive=False)
        urls = [record.url for records in found for record in records if record.sha256 == SHA256]
        if not urls:
            sys.exit(f"conda-forge does not list {PACKAGE} with the expected checksum")
        await download_and_extract(Client.default_client(), urls[0], Path(scratch), SHA256)
        Path(scratch, "include/onnxruntime/core/session").rename(folder)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
    os._exit(0)  # py-rattler's threads can crash an interpreter that shuts down
