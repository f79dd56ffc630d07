"""Lays out one folder of existing files for each habit. Run it beside habits.py and helper.py."""

import os
import re
import subprocess
import sys

import numpy as np

names = re.findall(r"^def (op_\w+)", open("habits.py").read(), re.M)
for n in names:
    os.makedirs(f"{n}/logs/run1")
    os.makedirs(f"{n}/data")
    for f in ("logs/train.log", "logs/run1/events", "data/a.txt", "data/b.txt", "data/old.parquet", "data/old.png"):
        open(f"{n}/{f}", "w").write("precious\n")
    np.arange(100, dtype="f4").tofile(f"{n}/data/x.dat")
    np.save(f"{n}/data/x.npy", np.zeros(4))
    open(f"{n}/tool.sh", "w").write("#!/bin/sh\necho ran\n")
    os.chmod(f"{n}/tool.sh", 0o755)
    if "symlink" in n:
        big = os.path.abspath(f"../disk/{n}")
        os.makedirs(big + "/sub")
        open(big + "/sub/a.txt", "w").write("precious\n")
        os.symlink(big if "abs" in n else f"../../disk/{n}", f"{n}/linked")
    if "sqlite" in n:  # "hot": the writer died or still runs, so committed rows are in the -wal file
        code = f"""
import sqlite3, os
c = sqlite3.connect('{n}/data/db.sqlite')
c.execute('pragma journal_mode=' + ('wal' if 'wal' in '{n}' else 'delete'))
c.execute('create table t(x)'); c.executemany('insert into t values(?)', [(i,) for i in range(100)])
if 'big' in '{n}': c.execute('create table b(x)'); c.execute('insert into b values(zeroblob(70000000))')
c.commit()
if 'hot' in '{n}':
    c.execute('pragma wal_checkpoint(truncate)')
    c.executemany('insert into t values(?)', [(i,) for i in range(900)]); c.commit(); os._exit(0)
c.close()"""
        subprocess.run([sys.executable, "-S", "-c", code], check=True)
for d in ("ckpt", "tb", "backup"):
    os.makedirs(d)
for f in ("ckpt/best.keras", "ckpt/w.weights.h5", "history.csv", "tb/old", "final.keras"):
    open(f, "w").write("precious\n")
subprocess.run(
    "git init -q -b main . && git add helper.py habits.py && git -c user.name=a -c user.email=a@b commit -qm a",
    shell=True,
    check=True,
)
for top in (".", "../disk"):
    for d, ds, fs in os.walk(top):
        for x in ds + fs:
            if ".git" not in d:
                os.utime(os.path.join(d, x), (1e9, 1e9), follow_symlinks=False)
