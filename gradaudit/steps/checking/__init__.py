"""One step, on any number of ranks, against differences of its loss."""
