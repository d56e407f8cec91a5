"""What `special`, `random`, `nn`, `optim` and `sci` share. Like them, it uses only the public namespace."""
