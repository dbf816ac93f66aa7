"""The power method, with NumPy's and Python's kinds of file."""

import csv
import logging
import os
import pickle
import shutil
import tempfile

import numpy as np
from mpi4py import MPI

ROWS = 120
world = MPI.COMM_WORLD
home = f"results/{world.rank}"
os.makedirs(home, exist_ok=True)
logging.basicConfig(filename=f"{home}/log.txt", level=logging.INFO)

rows = np.random.default_rng(world.rank).random((ROWS, ROWS * world.size))
vector = np.ones(ROWS * world.size)
table = open(f"{home}/table.csv", "w", newline="")
vectors = MPI.File.Open(world, "vectors", MPI.MODE_CREATE | MPI.MODE_WRONLY)

for step in range(40):
    np.save(f"{home}/part.npy", (rows @ rows.T @ rows) @ vector)
    world.Barrier()
    part = np.load(f"{home}/part.npy")
    world.Allgather(part, vector)
    norm = world.allreduce(float(part @ part)) ** 0.5
    vector /= norm
    vectors.Write_ordered(part)

    csv.writer(table).writerow([step, *part[:20]])
    logging.info("step %d", step)
    np.savetxt(f"{home}/vector.txt", vector)
    with tempfile.NamedTemporaryFile(dir=home, delete=False) as draft:
        pickle.dump((step, norm), draft)
    os.replace(draft.name, f"{home}/state.pickle")
    os.mkdir(f"{home}/{step}")
    shutil.copy(f"{home}/state.pickle", f"{home}/{step}")
    if step > 0:
        shutil.rmtree(f"{home}/{step - 1}")
    if world.rank == 0:
        print("step", step, norm)

vectors.Close()
table.close()
