"""LLVM: what machine we compile for, and the cache of compiled kernels. Only this module loads llvmlite."""

import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from .assembly import COLD, KERNEL, ROUTINE, Source

_CACHE_SIZE = 1024
# Held across a fork, so that a child never inherits LLVM in the middle of another thread's work.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Machine(NamedTuple):
    triple: str
    name: str
    features: str
    vector_bits: int
    has_fma: bool


class Code(NamedTuple):
    """A compiled function. Its memory lives as long as something holds `engine`."""

    address: int
    engine: Any


@cache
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


def _target_machine(machine: Machine, jit: bool = False) -> Any:
    _initialize()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.name, features=machine.features, opt=2, codemodel="jitdefault" if jit else "default", jit=jit
    )


def _optimized_module(text: str, machine: Machine, target_machine: Any, inlined: str | None = None) -> Any:
    """Parse a module and inline its math. Kernels arrive hoisted and vectorised, so no other pass pays for its time."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(target_machine.target_data)
    if inlined:
        module.get_function(inlined).linkage = "internal"
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    if inlined:
        # The first round frees its parameters, and so shows the second which operand each access uses.
        passes.add_sroa_pass()
        passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(speed_level=0)))
    return module


def assembly_for(text: str, machine: Machine, inlined: str | None = None) -> str:
    """A module as assembly for any machine. `inlined` names a kernel that is to dissolve into the module's caller."""
    with lock:
        target_machine = _target_machine(machine)
        return str(target_machine.emit_assembly(_optimized_module(text, machine, target_machine, inlined)))


def load(text: str, symbols: Sequence[str]) -> list[Code]:
    """Compile a module for this machine."""
    with lock:
        target_machine = _target_machine(host(), jit=True)
        engine = llvm.create_mcjit_compiler(_optimized_module(text, host(), target_machine), target_machine)
        engine.finalize_object()
        return [Code(engine.get_function_address(symbol), engine) for symbol in symbols]


_kernels: OrderedDict[str, Code] = OrderedDict()
compiled_count = 0


def compiled(sources: Sequence[Source]) -> list[Code]:
    """The code of each kernel. Those not met lately are compiled, once each."""
    global compiled_count
    with lock:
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
