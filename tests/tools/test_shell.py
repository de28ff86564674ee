"""The shell, in the real sandbox. test_python.py runs the sandbox's checks through it too."""

import shutil

import pytest

from tests.tools.test_python import SANDBOXES


@pytest.mark.parametrize("sandbox", SANDBOXES)
async def test_it_shares_files_with_python_and_has_the_tools(tools, sandbox, tmp_path):
    (tmp_path / "a.txt").write_text("b\na\nb\n")
    call = tools(tmp_path / "a.txt", sandbox=sandbox)
    await call("shell", "sort a.txt | uniq -c | awk '{print $2 $1}' | tee counts $TMPDIR/counts")
    code = "import os; [open(f'{a}/counts').read() for a in ('.', os.getenv('TMPDIR'))], os.system('ffmpeg -L 2>v >v')"
    assert (await call("PythonInterpreter", code)).result == r"(['a1\nb2\n', 'a1\nb2\n'], 0)"
    assert (await call("shell", "python -c 'import numpy; print(numpy.int8(7))'; yes | head -1")).result == "7\ny"
    failed = await call("shell", "echo so far; cat; exit 1")
    assert (failed.result, failed.ok) == ("so far\nError: the command ended with status 1.", False)
    assert ("gcc" in call.task.toolbox.tools["shell"].description) == bool(shutil.which("gcc"))
