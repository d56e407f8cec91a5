"""From a recording to a program."""

from typing import Any

from .graph import ancestors, run_natively
from .recording import Recording


class Program:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.nodes = ancestors([*recording.outputs, *recording.writes.values(), *recording.effects])

    def run(self, *payloads: Any) -> list[Any]:
        known = dict(zip(self.recording.inputs, payloads))
        for node in self.nodes:
            if node not in known:
                known[node] = run_natively(node, [known[arg] for arg in node.args]) if node.data is None else node.data
        results = [known[node].copy() for node in self.recording.outputs]
        for position, data in [(at, known[node].copy()) for at, node in self.recording.writes.items()]:
            payloads[position][...] = data
        return results

    def explain(self) -> str:
        return "\n".join(f"native {node!r}" for node in self.nodes)


def compile_recording(recording: Recording, strides: list[tuple[int, ...]]) -> Program:
    return Program(recording)
