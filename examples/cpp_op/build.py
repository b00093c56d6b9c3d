"""Compile soft_clip.cc against the installed TensorFlow."""

import os
import subprocess
from pathlib import Path

import tensorflow as tf

source = Path(__file__).with_name("soft_clip.cc")
compiler = [os.environ.get("CXX", "g++"), "-shared", "-fPIC", "-w", *os.environ.get("CXXFLAGS", "-O2").split()]
# The link flags must follow the source, or the library loads with undefined symbols.
flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
subprocess.run([*compiler, source, "-o", source.with_suffix(".so"), *flags], check=True)
