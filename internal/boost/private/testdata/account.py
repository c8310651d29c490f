"""Reads runs as lists of Gaussian noise multipliers, and prints the epsilons that dp_accounting gives them."""

import json
import sys
from collections import Counter

import dp_accounting
import numpy as np

epsilons = []
for run in json.load(sys.stdin):
    accountants = {
        "RDP": dp_accounting.rdp.RdpAccountant(orders=list(np.arange(1.5, 100, 0.02))),
        "PLD": dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3),
    }
    for accountant in accountants.values():
        for multiplier, count in Counter(run["Multipliers"]).items():
            accountant.compose(dp_accounting.GaussianDpEvent(multiplier), count)
    epsilons.append({name: accountant.get_epsilon(run["Delta"]) for name, accountant in accountants.items()})
json.dump(epsilons, sys.stdout)
