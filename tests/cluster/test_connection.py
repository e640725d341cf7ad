import subprocess
import sys

LITTERING = """
import gc, threading, time
from routelab.cluster.connection import import_ray, private_ray
from routelab.cluster.resources import Node

def litter(references):
    while ray.is_initialized():
        time.sleep(1e-4)
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        del cycle
        time.sleep(1e-4)

import_ray(None)
import ray

with private_ray(Node(1, 0), 1):
    thread = threading.Thread(target=litter, args=([ray.put(0) for _ in range(3000)],))
    thread.start()
    gc.set_threshold(1)
thread.join()
print("alive", gc.isenabled())
"""


def test_garbage_that_another_thread_collects_while_ray_stops_does_not_end_the_process():
    done = subprocess.run([sys.executable, "-c", LITTERING], capture_output=True, text=True)
    assert done.stdout == "alive True\n", done.stderr
