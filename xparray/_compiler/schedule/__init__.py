"""From fused groups to a program: loop nests, their order, and their buffers."""
