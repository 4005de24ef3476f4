"""Lists the packages; everything else is in pyproject.toml.

`kernels/` and `reference/` are common names in other people's projects, so they are installed
only under `rnnlg_cuda`, where two symlinks lead to them.
"""

from setuptools import find_packages, setup

setup(packages=find_packages(include=["rnnlg_cuda", "rnnlg_cuda.*", "train", "train.*"]))
