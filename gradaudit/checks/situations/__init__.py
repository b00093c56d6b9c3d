"""The op as a training program uses it. `table` lists the situations, and `stage` is where they are played."""
