"""A signal ends the command with the shell's status for it, and leaves no file behind."""

import os
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")

# The command, whose work is to stall in mid-write and swallow interrupts, as a library may.
STALLING = """
import os, sys, time, scfe._cli
from scfe._storage.files import replacing

def stall(_):
    with replacing("out.csv"):
        print(os.getpid(), flush=True)
        for _ in range(300):
            try:
                time.sleep(0.1)
            except BaseException:
                pass

main, scfe._cli.main = scfe._cli.main, stall
sys.exit(main())
"""


@pytest.fixture
def start(tmp_path):
    """Gives the command, and its worker's number once that has opened the output."""
    (tmp_path / "out.csv").write_text("earlier")

    def start(ignored=()):
        def set_signals():
            for number in (signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

        words = [sys.executable, "-c", STALLING, "explain", "m", "t", "r", "-o", "out.csv"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = subprocess.Popen(
            words, cwd=tmp_path, start_new_session=True, preexec_fn=set_signals, **pipes
        )
        return command, int(command.stdout.readline())

    yield start
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.mark.slow
@pytest.mark.parametrize("whom", ["parent", "worker", "both"])
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_ends_it_quietly(name, status, whom, start):
    command, worker = start()
    process = {"parent": command.pid, "worker": worker, "both": -command.pid}[whom]
    os.kill(process, getattr(signal, name))
    assert command.communicate(timeout=20) == ("", "")
    assert command.returncode == status


@pytest.mark.slow
@pytest.mark.parametrize(("whom", "status"), [("parent", -9), ("worker", 2)])
def test_the_process_that_survives_a_kill_tidies_up(whom, status, start):
    command, worker = start()
    os.kill(worker if whom == "worker" else command.pid, signal.SIGKILL)
    command.communicate(timeout=20)  # until both have closed the pipes
    assert command.returncode == status


@pytest.mark.slow
def test_nohup_holds(start):
    command, _ = start(ignored=[signal.SIGHUP])
    os.killpg(command.pid, signal.SIGHUP)
    time.sleep(0.3)
    command.terminate()
    command.communicate(timeout=20)
    assert command.returncode == 143
