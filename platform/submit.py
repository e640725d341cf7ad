"""python -m platform.submit is routelab submit."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv.insert(1, "submit")
    runpy.run_module("routelab", run_name="__main__", alter_sys=True)
