"""Takes the place of Ray's dashboard agent, without which a raylet would stop. It ends with the raylet."""

import os
import time

if __name__ == "__main__":
    raylet = os.getppid()
    while os.getppid() == raylet:
        time.sleep(1)
