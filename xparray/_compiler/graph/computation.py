"""What the passes over the graph take and give."""

from dataclasses import dataclass, replace

from ..._core.shapes import Shape
from ..._tracing.graph import Node, ancestors


@dataclass(frozen=True)
class Computation:
    inputs: list[Node]
    strides: list[tuple[int, ...]]  # of each input, in bytes
    outputs: list[Node]
    shapes: list[Shape]  # what each output is reshaped to at the end
    writes: dict[int, Node]  # the new values of inputs, by position
    effects: list[Node]  # these run although no result needs them
    is_mirrored: bool = False  # inputs and outputs are the transposes of the caller's

    def live_nodes(self) -> list[Node]:
        return ancestors([*self.outputs, *self.writes.values(), *self.effects])

    def rebuilt(self, new: dict[Node, Node]) -> "Computation":
        """With each of its nodes replaced by the one that a pass has made of it."""
        inputs, outputs, effects = (
            [new[node] for node in group] for group in (self.inputs, self.outputs, self.effects)
        )
        writes = {position: new[node] for position, node in self.writes.items()}
        return replace(self, inputs=inputs, outputs=outputs, writes=writes, effects=effects)
