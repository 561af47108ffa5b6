import pytest

from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.images import pins

A, B = (f"--hash=sha256:{digit * 64}" for digit in "ab")
LINUX = {"sys_platform": "linux", "python_version": "3.13"}
LOCK = f"""# compiled
Flask_Login[extra]==1.0 \\
    {A} \\
    {B}
    # via app
colorama==0.4 ; sys_platform == 'win32' {A}
numpy==1.0 ; python_version < '3.13' {A}
numpy==2.0 ; python_version >= '3.13' {B}  # the newer one
"""


@pytest.mark.parametrize("saved", [LOCK.encode(), LOCK.replace("\n", "\r\n").encode("utf-8-sig")])
def test_markers_are_the_containers(saved):
    assert [pin.line() for pin in pins.read(saved, LINUX)] == [f"flask-login==1.0 {A} {B}", f"numpy==2.0 {B}"]


@pytest.mark.parametrize(
    "line",
    [
        "--index-url=http://reviewer:canary@127.0.0.1/simple",
        "-r other.txt",
        "-e .",
        f"./local.whl {A}",
        f"six @ http://reviewer:canary@127.0.0.1/six.whl {A}",
        f"six==${{VERSION}} {A}",
        f"six {A}",
        f"six>=1 {A}",
        f"six==1.* {A}",
        f"six==1 {A} --config-settings=a=b",
        f"six==1 ; os_name ~= 'posix' {A}",
        "six==1",
        "six==1 --hash=md5:00",
        f"flask==2 {A}",
    ],
)
def test_anything_else_is_refused_by_line(line):
    with pytest.raises(OrchError) as caught:
        pins.read(f"flask==1 \\\n  {A}\n{line}\n".encode(), LINUX)
    assert caught.value.code == "lockfile-mismatch"
    assert caught.value.message.startswith("Line 3 ")
    assert "canary" not in caught.value.message
