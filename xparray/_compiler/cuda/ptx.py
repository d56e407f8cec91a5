"""From a kernel to PTX, which the NVIDIA driver compiles for whichever GPU it has."""

import llvmlite.binding as llvm

from ..llvm import target
from .emit import BODY, Kernel

# PTX also runs on every later GPU. For these, LLVM writes a version of it that any CUDA 12 driver reads.
_CAPABILITIES = (50, 60, 70, 75, 80, 90)


def target_for(capability: int) -> target.Target:
    """What to compile for on a GPU of a compute capability such as 86."""
    known = max([each for each in _CAPABILITIES if each <= capability], default=_CAPABILITIES[0])
    return target.Target("nvptx64-nvidia-cuda", f"sm_{known}", "", 64, True)


def module_text(kernel: Kernel, gpu: target.Target) -> str:
    return f"{target.module_text({BODY: kernel.body}, gpu)}\n{kernel.entry}"


def ptx_for(text: str, gpu: target.Target) -> str:
    with target.lock:
        machine = target.machine(gpu)
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = gpu.triple, str(machine.target_data)
        module.get_function(BODY).linkage = "internal"
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        # The first round frees the parameters, and so shows the second which operand each access uses.
        passes.add_sroa_pass()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))
        return str(machine.emit_assembly(module))
