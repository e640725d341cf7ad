"""Stands in for the standard `platform` module, which this folder hides from Python in a checkout.

It loads the real module and gives it this folder as its path, so `python -m platform.launch` works
and every library still gets what it expects.
"""

import importlib.util
import os
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location("platform", Path(os.__file__).with_name("platform.py"))
_standard = importlib.util.module_from_spec(_spec)
_standard.__path__ = __path__
sys.modules["platform"] = _standard
_spec.loader.exec_module(_standard)
