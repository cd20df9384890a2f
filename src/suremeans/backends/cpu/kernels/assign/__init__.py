"""Reading rows, finding their nearest centres, and summing the clusters."""
