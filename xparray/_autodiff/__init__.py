"""Reverse-mode gradients: `tape` records, `backward` replays with the rules in `derivatives`, `transforms` is public."""
