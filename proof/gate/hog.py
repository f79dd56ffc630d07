"""Background load: keeps one core busy for 0.2 to 3 s, rests as long, and repeats until it is killed."""

import random
import time

if __name__ == "__main__":
    spells = random.Random(0)
    while True:
        until = time.monotonic() + spells.uniform(0.2, 3)
        while time.monotonic() < until:
            pass
        time.sleep(spells.uniform(0.2, 3))
