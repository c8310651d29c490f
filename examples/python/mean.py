"""Finds the mean of each column over all sites, none of which shows its own.

fedcomm run -n 3 python examples/python/mean.py examples/data/site-{rank}.csv
"""

import sys

import numpy as np

import fedcomm

rows = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, usecols=range(3))
with fedcomm.connect() as comm:
    sums = np.append(rows.sum(axis=0), len(rows))
    comm.allreduce(sums, "sum")
    if comm.rank == 0:
        print(f"means of {sums[-1]:.0f} rows: {np.round(sums[:-1] / sums[-1], 2)}")
