"""Runs the checks in tests/vllm_api on the installed vLLM, and on the Python files of official wheels."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from parallel_synthesis.engines.vllm.releases import RELEASES
from tests.support.commands import succeeded

ROOT = Path(__file__).parents[2]
UNPACKED = ROOT / ".vllm-releases"
# The oldest and the newest always; the others after scripts/fetch-vllm --all.
OFFICIAL = [name for name in RELEASES if name in (RELEASES[0], RELEASES[-1]) or (UNPACKED / name).is_dir()]


def run_checks(folder):
    """With the vllm package that is in `folder`."""
    plugin = ["-p", "tests.vllm_api.tag_platform", "-p", "no:cacheprovider"]
    checks = ["-o", "python_files=check_*.py", "tests/vllm_api"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *plugin, *checks]
    env = os.environ | {"PYTHONPATH": str(folder)}
    return succeeded(subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True))


@pytest.mark.vllm
def test_the_installed_vllm():
    assert " passed" in run_checks(Path(find_spec("vllm").origin).parents[1])


@pytest.mark.vllm
@pytest.mark.parametrize("release", OFFICIAL)
def test_an_official_release(release):
    assert (UNPACKED / release).is_dir(), "Run scripts/fetch-vllm first."
    assert " passed" in run_checks(UNPACKED / release)


def test_we_ask_for_just_the_releases_that_are_checked():
    requirement = (ROOT / "requirements" / "vllm.txt").read_text().strip()
    assert tuple(Requirement(requirement).specifier.filter(f"0.{minor}.0" for minor in range(100))) == RELEASES
