"""``python -m xparray`` describes this installation, and ``python -m xparray audit`` checks a program."""

import argparse
import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

from . import __array_api_version__, __version__
from ._backends.cupy import describe_cuda
from ._backends.simulated import ALL_SIMULATED
from ._core.devices import current_device

_LIBRARIES = ("numpy", "llvmlite")


def _version_of(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def _vector_width() -> str:
    from ._compiler.llvm.machine import host

    return f"{host().vector_bits} bits ({host().name})"


def _threads() -> str:
    from ._compiler.runtime.threads import thread_count

    return str(thread_count())


def _report() -> Iterator[tuple[str, str]]:
    yield "xparray", f"{__version__} (array API standard {__array_api_version__})"
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for library in _LIBRARIES:
        yield library, _version_of(library)
    for label, find in (("vector width", _vector_width), ("threads", _threads), ("default device", current_device)):
        # People run this when something is wrong, so one bad setting must not hide the rest.
        try:
            yield label, str(find())
        except (ImportError, OSError, RuntimeError, ValueError) as error:
            yield label, "\n".join([f"error: {error}", *getattr(error, "__notes__", ())])
    gpus, details = describe_cuda()
    yield "devices", ", ".join(["cpu", *gpus])
    yield "simulated", ", ".join(ALL_SIMULATED)
    yield from details


def main(argv: Sequence[str]) -> int:
    if argv and argv[0] == "audit":
        from .testing import audit

        return audit.main(argv[1:])
    parser = argparse.ArgumentParser(
        prog="python -m xparray",
        description="Print versions, devices, vector width and threads, and why CUDA is unavailable if it is.",
    )
    parser.add_argument("command", nargs="?", choices=["audit"], help="find a program's non-portable lines: audit -h")
    parser.parse_args(argv)
    for label, text in _report():
        print(f"{label:<18}" + text.replace("\n", "\n" + " " * 18))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
