"""The passes from a recording to a program, in order."""

from .graph.fuse import fuse
from .graph.mirror import gains_from_mirror, mirrored
from .graph.simplify import simplify
from .loops.expressions import interning
from .recording import Recording
from .runtime.program import Program
from .schedule.buffers import schedule


def compile_recording(recording: Recording, strides: list[tuple[int, ...]]) -> Program:
    """Compile for inputs that have the given strides, in bytes."""
    is_mirrored = gains_from_mirror(recording, strides)
    if is_mirrored:
        recording, strides = mirrored(recording), [layout[::-1] for layout in strides]
    simplified = simplify(recording)
    with interning():
        plan = schedule(simplified, fuse(simplified), strides)
        return Program(simplified, plan, [node.shape for node in recording.outputs], is_mirrored)
