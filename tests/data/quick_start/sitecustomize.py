"""For the processes that tests start. Looking for garbage among a framework's objects is a fifth of a short life."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
