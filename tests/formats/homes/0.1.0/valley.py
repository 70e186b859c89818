import time

SPACE = {"rate": {"low": 0.01, "high": 0.4, "log": True}, "start": [3, 5, 8]}
OPTIONS = {"name": "valley", "strategy": "asha", "trials": 16, "max_budget": 9, "workers": 1}


def descend(params, budget, checkpoint):
    time.sleep(0.05)
    weight = checkpoint.get("weight", params["start"])
    for _ in range(checkpoint.get("steps", 0), budget):
        weight -= params["rate"] * 2 * weight
    checkpoint.update(weight=weight, steps=budget)
    return weight**2
