"""LLVM: what machine we compile for, and the cache of compiled kernels. Only this module loads llvmlite.

llvmlite's objects own each other, and its lock and finalisers are written in Python, so an ill-timed exception
frees memory twice. Every call into it is therefore `exclusive`, and every object is closed here, not by the collector.
"""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import llvmlite.binding as llvm

from ..._core.process import fork_safe_lock, sheltered
from .assembly import COLD, KERNEL, ROUTINE, Source

P = ParamSpec("P")
T = TypeVar("T")

_CACHE_SIZE = 1024
# An engine takes more memory than a kernel does, so several share one.
_MODULES_PER_LINKER = 8
_lock = fork_safe_lock()


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` run to its end, on a large stack, while no other thread is in LLVM or forks."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        def locked() -> T:
            with _lock:
                return function(*args, **kwargs)

        return sheltered(locked)

    return wrapper


class Machine(NamedTuple):
    triple: str
    name: str
    features: str
    vector_bits: int
    has_fma: bool

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bits == 512 or self.triple.startswith(("aarch64", "arm64")) else 16


class _Linker:
    """Holds the code of a few modules, for as long as one of their functions lives."""

    def __init__(self, engine: Any) -> None:
        self.engine, self.modules = engine, 0


class Code(NamedTuple):
    """A compiled function."""

    address: int
    linker: _Linker
    callees: tuple[Any, ...] = ()  # the code that it is given the addresses of, which must live as long


@cache
@exclusive
def host() -> Machine:
    """This machine. ``XPARRAY_CPU`` names an older processor to compile for instead, such as ``x86-64-v3`` for AVX2."""
    triple, name = llvm.get_process_triple(), os.environ.get("XPARRAY_CPU")
    if name:
        levels = {"x86-64": (128, False), "x86-64-v2": (128, False), "x86-64-v3": (256, True), "x86-64-v4": (512, True)}
        present = _host_features()
        needs = {"x86-64": "sse2", "x86-64-v2": "sse4.2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
        usable = [level for level in levels if present.get(needs[level])]
        if name not in usable:
            raise ValueError(f"XPARRAY_CPU: this processor can run {usable or 'no x86-64 level'}, got {name!r}.")
        return Machine(triple, name, "", *levels[name])
    present = _host_features()
    bits = 512 if present.get("avx512vl") else 256 if present.get("avx2") else 128
    features = ",".join(("+" if on else "-") + feature for feature, on in present.items())
    has_fma = bool(present.get("fma")) or triple.startswith(("aarch64", "arm64"))
    return Machine(triple, llvm.get_host_cpu_name(), features, bits, has_fma)


def _host_features() -> Mapping[str, bool]:
    try:
        return llvm.get_host_cpu_features()  # type: ignore[no-any-return]
    except RuntimeError:
        return {}


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _new_target_machine(machine: Machine, jit: bool) -> Any:
    _initialize()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.name, features=machine.features, opt=2, codemodel="jitdefault" if jit else "default", jit=jit
    )


# One that has generated code holds most of a megabyte of tables, so all modules share it.
_code_generator = cache(_new_target_machine)


@cache
def _passes(frees_parameters: bool) -> Any:
    """Math is inlined. Kernels arrive hoisted and vectorised, so no other pass pays for its time."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()  # turns a native loop's small buffers into registers
    if frees_parameters:
        # The first round frees them, and so shows the second which operand each access uses.
        passes.add_sroa_pass()
    return passes


@contextmanager
def _parsed(text: str, machine: Machine, generator: Any) -> Iterator[Any]:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(generator.target_data)
        module.verify()
        yield module


def _optimize(module: Any, generator: Any, frees_parameters: bool) -> None:
    with llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options(speed_level=0)) as builder:
        _passes(frees_parameters).run(module, builder)


@exclusive
def assembly_for(text: str, machine: Machine, inlined: str | None = None) -> str:
    """A module as assembly for any machine. Kernels whose names start with `inlined` dissolve into their callers."""
    generator = _code_generator(machine, False)
    with _parsed(text, machine, generator) as module:
        for function in module.functions if inlined else ():
            if function.name.startswith(inlined):
                function.linkage = "internal"
        _optimize(module, generator, inlined is not None)
        return str(generator.emit_assembly(module))


_engines: dict[weakref.ref[_Linker], Any] = {}
_expired: list[weakref.ref[_Linker]] = []


@cache
def _newest_linker() -> _Linker:
    while _expired:
        _engines.pop(_expired.pop()).close()
    with _parsed("", host(), _code_generator(host(), True)) as empty:
        linker = _Linker(llvm.create_mcjit_compiler(empty, _new_target_machine(host(), True)))
        linker.engine.remove_module(empty)
    _engines[weakref.ref(linker, _expired.append)] = linker.engine
    return linker


@exclusive
def load(text: str, symbols: Sequence[str]) -> list[Code]:
    """Compile a module for this machine. Only its machine code is kept."""
    generator = _code_generator(host(), True)
    with _parsed(text, host(), generator) as module:
        _optimize(module, generator, False)
        image = generator.emit_object(module)
    linker = _newest_linker()
    linker.modules += 1
    if linker.modules == _MODULES_PER_LINKER:
        _newest_linker.cache_clear()
    linker.engine.add_object_file(llvm.ObjectFileRef.from_data(image))
    linker.engine.finalize_object()
    # A symbol means its latest definition.
    return [Code(linker.engine.get_function_address(symbol), linker) for symbol in symbols]


_kernels: OrderedDict[str, Code] = OrderedDict()
compiled_count = 0


@exclusive
def compiled(sources: Sequence[Source]) -> list[Code]:
    """The code of each kernel. Those not met lately are compiled, once each."""
    global compiled_count
    found = {source.body: _kernels.get(source.body) for source in sources}
    missing = list({source.body: source for source in sources if found[source.body] is None}.values())
    if missing:
        names = [f"kernel{position}" for position in range(len(missing))]
        codes = load(module_text(dict(zip(names, missing)), host()), names)
        found.update(zip([source.body for source in missing], codes))
        compiled_count += len(missing)
    for body, code in found.items():
        assert code is not None
        _kernels[body] = code
        _kernels.move_to_end(body)
    result = [_kernels[source.body] for source in sources]
    while len(_kernels) > _CACHE_SIZE:
        _kernels.popitem(last=False)
    return result


def module_text(kernels: Mapping[str, Source], machine: Machine) -> str:
    definitions: dict[str, str] = {}
    for source in kernels.values():
        definitions.update(source.definitions)
    width = f'"min-legal-vector-width"="{machine.vector_bits}" "prefer-vector-width"="{machine.vector_bits}"'
    functions = [
        f"define void @{name}({source.arguments}) {KERNEL} {{\n{source.body}\n}}" for name, source in kernels.items()
    ]
    return "\n".join(
        [
            *definitions.values(),
            *functions,
            f"attributes {ROUTINE} = {{ noinline nounwind {width} }}",
            f"attributes {COLD} = {{ noinline cold nounwind {width} }}",
            f"attributes {KERNEL} = {{ nounwind {width} }}",
        ]
    )
