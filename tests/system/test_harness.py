"""The equipment itself."""

import signal

from harness.children import Children
from harness.processes import process_state, send_signal, start_detached


def test_a_detached_process_ends_with_its_lifetime_even_if_frozen(tmp_path, wait_until):
    process = start_detached(["sleep", "60"], tmp_path / "log", lifetime=6)
    send_signal(*process, signal.SIGSTOP)
    assert process_state(*process)
    wait_until(lambda: process_state(*process) in (None, "Z"), "the end of its lifetime", 30)


def test_a_reused_directory_shows_no_output_of_an_earlier_run(tmp_path):
    for run in range(2):
        with Children(tmp_path) as children:
            child = children.start("echo", f'{{"run": {run}}}')
            assert child.wait() == 0
            assert child.json_lines() == [{"run": run}]
