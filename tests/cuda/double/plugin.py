"""`pytest -p tests.cuda.double.plugin` runs any suite with the double in CuPy's place."""

from . import installed

_for_the_whole_process = installed()
_for_the_whole_process.__enter__()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("CuPy was replaced by its test double: nothing ran on a GPU.")
