"""What every transform shares: the stack of interpreters, recorded graphs, and the boundary of a transformed call."""
