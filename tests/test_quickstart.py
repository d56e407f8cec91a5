import runpy
from pathlib import Path


def test_the_quickstart_runs_fused_and_shows_a_refusal(tmp_path, capsys):
    main = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "quickstart.py"))["main"]
    main(["--plot", str(tmp_path / "picture.png")])
    printed = capsys.readouterr().out
    assert printed.count("the same picture") == 2
    assert ", 0 library calls" in printed
    assert "TypeError: divide" in printed
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
