"""Installs the committed project as users do, outside the checkout, and runs the main job: `make check-install`."""

import os
import subprocess
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = "onnxruntime_ep_ascend"
OLDEST_RELEASE, TOO_OLD_RELEASE = "1.24.1", "1.23.2"


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)
        # With builds in one place relative to their sources, a compiler cache serves them all.
        self.variables = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            "TMPDIR": str(folder),
            "CCACHE_BASEDIR": str(folder),
            "SKBUILD_BUILD_DIR": "build/dev",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def python(self, *arguments: object, check: bool = True) -> str:
        command = [self.folder / "venv/bin/python", *map(str, arguments)]
        finished = subprocess.run(
            command, cwd=self.folder, env=self.variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if check and finished.returncode:
            raise SystemExit(f"{finished.stdout}\nfailed: python {' '.join(command[1:])}")
        return finished.stdout.strip()

    def install(self, *arguments: object) -> None:
        self.python("-m", "pip", "install", "--no-compile", *arguments)

    def run_main_job(self, label: str) -> None:
        print(f"{label}: {self.python(ROOT / 'tests/packaging/main_job.py').splitlines()[-1]}", flush=True)


def check_contents(clone: Path, sdist: Path, wheel: Path) -> None:
    tracked = set(subprocess.check_output(["git", "ls-files"], cwd=clone, text=True).splitlines())
    with tarfile.open(sdist) as archive:
        sources = {member.name.partition("/")[2] for member in archive if member.isfile()}
    expected = {name for name in tracked if not name.startswith(".ci/")} | {"PKG-INFO"}
    assert sources == expected, f"the sdist differs in {sorted(sources ^ expected)}"

    with zipfile.ZipFile(wheel) as archive:
        installed = {name for name in archive.namelist() if ".dist-info/" not in name and not name.endswith("/")}
    modules = {name.removeprefix("python/") for name in tracked if name.startswith(f"python/{PACKAGE}/")}
    assert modules <= installed, f"the wheel lacks {sorted(modules - installed)}"
    built = sorted(PurePosixPath(name).name.partition(".")[0] for name in installed - modules)
    assert built == ["_native", f"lib{PACKAGE}"], f"the wheel also holds {sorted(installed - modules)}"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, clone = Path(scratch), Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        environment = Environment(folder)
        environment.install("build")
        environment.python("-m", "build", "--outdir", "dist", clone)  # the sdist, and then the wheel from it
        (sdist,), (wheel,) = folder.glob("dist/*.tar.gz"), folder.glob("dist/*.whl")
        check_contents(clone, sdist, wheel)

        environment.install(wheel)
        environment.run_main_job("wheel from the sdist")
        environment.install(f"onnxruntime=={OLDEST_RELEASE}")
        environment.run_main_job("wheel from the sdist")
        environment.install("--force-reinstall", "--no-deps", f"git+{clone.as_uri()}")
        environment.run_main_job("git URL")
        environment.install("--upgrade", "onnxruntime")
        environment.run_main_job("git URL")

        environment.install(f"onnxruntime=={TOO_OLD_RELEASE}")
        refusal = environment.python("-c", f"import {PACKAGE} as oea; oea.create_session('fused.onnx')", check=False)
        assert f"needs onnxruntime 1.24 or later, and {TOO_OLD_RELEASE} is installed" in refusal, refusal
        print(f"onnxruntime {TOO_OLD_RELEASE} is refused with a clear message")


if __name__ == "__main__":
    main()
