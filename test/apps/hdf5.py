"""Parallel HDF5: in each step all ranks reopen one file and add a dataset to it."""
import h5py
import numpy as np
from mpi4py import MPI

POINTS = 20000
world = MPI.COMM_WORLD
field = np.sin(np.arange(POINTS) + world.rank)

file = h5py.File("out.h5", "w", driver="mpio", comm=world)
for step in range(150):
    for _ in range(150):
        field = np.sin(field) + 0.1
    field += 1e-3 * world.allreduce(field.mean()) + step
    file.close()
    file = h5py.File("out.h5", "a", driver="mpio", comm=world)
    dataset = file.create_dataset(f"step{step:03}", (world.size, POINTS), "f8")
    with dataset.collective:
        dataset[world.rank] = field
    dataset.attrs["step"] = step
    file.flush()
file.close()
