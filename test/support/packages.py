"""Tiny real wheels, and environments that a test may install them into."""

import os
import subprocess
import sys
import sysconfig
import zipfile

from support.jobs import dedent

OUR_PACKAGES = sysconfig.get_path("purelib")


def build_wheel(folder, name, version="1.0", requires=(), source=None):
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += ["Provides-Extra: more", *(f"Requires-Dist: {each}" for each in requires)]
    files = {
        f"{name}.py": source or f"VERSION = {version!r}\n",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in (*files, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return path


class Venv:
    """An empty environment that also sees the packages of `over`, by default the tests' own."""

    def __init__(self, path, over=(OUR_PACKAGES,)):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
        self.bin, self.python = path / "bin", path / "bin" / "python"
        (self.site_packages,) = path.glob("lib/python*/site-packages")
        lines = "".join(f"import site; site.addsitedir({os.fspath(each)!r})\n" for each in over)
        (self.site_packages / "zz_outer.pth").write_text(lines)
        self.train = [self.python, "-m", "sagemaker_runtime.train"]

    def pip(self, *arguments):
        """The tests' own pip, acting on this environment."""
        command = [sys.executable, "-m", "pip", "--quiet", "--python", self.python, *arguments]
        subprocess.run(command, check=True)

    def ask(self, source, **env):
        command = [self.python, "-c", dedent(source)]
        return subprocess.check_output(command, text=True, env={**os.environ, **env}).strip()

    def installer_of(self, name):
        (info,) = self.site_packages.glob(f"{name}-*.dist-info")
        return (info / "INSTALLER").read_text().strip()
