"""Reverse-mode gradients. `tape` records a call, and `backward` replays it with the rules in `derivatives`."""
