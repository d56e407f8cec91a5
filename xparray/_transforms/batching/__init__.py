"""`vmap`: an interpreter that applies each op to all the lanes of a batch at once."""
