import runpy
from pathlib import Path

import xparray as xp

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, plot, options):
    result = runpy.run_path(str(EXAMPLES / name))["main"](["--plot", str(plot), *options.split()])
    assert plot.read_bytes().startswith(b"\x89PNG")
    return result


def test_digits_reach_96_percent(tmp_path):
    assert run("digits_mlp.py", tmp_path / "loss.png", "--epochs 15") >= 0.96


def test_the_character_model_learns_from_context(tmp_path):
    # Guessing by frequency alone costs about 3.2 nats a character on this text.
    with xp.default_device("sim:lazy"):
        assert (
            run("char_lstm.py", tmp_path / "loss.png", "--steps 200 --hidden 32 --length 4 --batch 64 --sample 5") < 2.7
        )
