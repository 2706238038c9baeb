"""The runner of the real mistakes, on one of them."""

import importlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCORE_AGAIN = """
import sys
from benchmarks.mistakes.runner import main

main(sys.argv[1:])
assert "tensorflow" not in sys.modules
"""


def test_a_mistake_is_named_mended_and_scored_again_from_its_logs(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    runner = importlib.import_module("benchmarks.mistakes.runner")
    training = importlib.import_module("benchmarks.mistakes.training")
    # The runner's own start-up tunes TensorFlow for the whole process.
    monkeypatch.setattr(runner, "_trainer", lambda: training.train)
    arguments = ["^softmax_twice_in_a_loop$", "--advice", "--logs", str(tmp_path)]
    runner.main(arguments)
    printed = capsys.readouterr().out
    assert "1 of 1 causes named; 0 get a fix for another cause" in printed
    assert "0 false alarms in 1 sound runs" in printed
    assert "the fix works" in printed
    assert "HARMLESS" not in printed

    command = [sys.executable, "-c", SCORE_AGAIN, *arguments]
    again = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert again.stdout == printed
