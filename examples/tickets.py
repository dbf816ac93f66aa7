"""Ranks draw tickets from a counter in rank 0's window. Who gets which is a race.

    mpirun -n 4 reprise record -d log python3 tickets.py
"""
from array import array

from mpi4py import MPI

DRAWS = 50


def draw(counter: MPI.Win) -> int:
    ticket = array("l", [0])
    counter.Lock(0, MPI.LOCK_SHARED)
    counter.Fetch_and_op(array("l", [1]), ticket, 0)
    counter.Unlock(0)
    return ticket[0]


def main() -> None:
    world = MPI.COMM_WORLD
    counter = MPI.Win.Create(array("l", [0]), comm=world)
    drawn = world.gather([draw(counter) for _ in range(DRAWS)])
    counter.Free()

    if drawn is not None:
        print("each rank's last ticket:", [tickets[-1] for tickets in drawn])
        print(len({ticket for tickets in drawn for ticket in tickets}), "different tickets")


if __name__ == "__main__":
    main()
