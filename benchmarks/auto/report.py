"""Prints the recorded runs as Markdown tables, and can plot them."""

import argparse
import json
import math
from pathlib import Path

import numpy as np

from benchmarks.auto.names import TUNING_TABLES, UNSEEN_TABLES, Variant

MODELS = ["boosting", "forest", "svm", "mlp"]
TITLES = {
    "optuna_usual": "Optuna, usual",
    "optuna_expert": "Optuna, expert",
    "flaml": "FLAML",
    "smac": "SMAC3",
    "halving": "HalvingRandomSearchCV",
    "auto": "auto",
}
PEERS = [name for name in TITLES if name != "auto"]
SHARES = np.linspace(0, 1, 501)[1:]
MEANINGFUL = 0.02


def error_of(loss: float) -> float:
    """One minus AUC or accuracy; otherwise the loss itself."""
    return 1 + loss if loss < 0 else loss


def curve_of(record: dict) -> np.ndarray:
    """The log of the leader's test error over the defaults', at each share of the time."""
    curve = np.full(len(SHARES), np.inf)
    for at, _, loss, _ in record["trail"]:
        ratio = error_of(loss) / error_of(record["defaults"])
        curve[min(at / record["seconds"], 1) <= SHARES] = math.log(ratio)
    return curve


def read_case(folder: Path, variant: Variant) -> dict[str, np.ndarray]:
    """Each method's mean curve over the seeds that all of the methods present have finished."""
    found = {m: {p.stem[-1]: p for p in folder.glob(variant.record(m, "*"))} for m in TITLES}
    found = {method: paths for method, paths in found.items() if paths}
    if "auto" not in found:
        return {}
    seeds = set.intersection(*map(set, found.values()))
    records = {m: [json.loads(paths[s].read_text()) for s in seeds] for m, paths in found.items()}
    curves = {m: np.mean([curve_of(r) for r in each], axis=0) for m, each in records.items()}
    trials = {f"trials {m}": np.mean([r["trials"] for r in each]) for m, each in records.items()}
    return curves | trials | {"seeds": len(seeds)}


def time_to(curve: np.ndarray, goal: float) -> float:
    reached = np.flatnonzero(curve <= goal + 1e-9)
    return SHARES[reached[0]] if len(reached) else math.inf


def speed_ups(cases: list[dict], peer: str, own_time: bool = False) -> np.ndarray:
    """The peer's whole budget, or its `own_time` to its final error, over ours. A miss is 0."""
    return np.array(
        [
            (time_to(case[peer], case[peer][-1]) if own_time else 1)
            / time_to(case["auto"], case[peer][-1])
            for case in cases
        ]
    )


def for_good(case: dict) -> dict:
    """The case with a level counted as reached only once `auto` never rises above it again."""
    return case | {"auto": np.maximum.accumulate(case["auto"][::-1])[::-1]}


def percent(logs) -> str:
    return f"{math.expm1(np.mean(logs)):+.1%}"


def against_peers(cases: list[dict]) -> None:
    print("| Method | Trials | Error against the defaults | `auto` against it | Reached |", end="")
    print(" Speed-up | For good | Against its own time |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    for method in TITLES:
        if not (own := [case for case in cases if method in case]):
            continue
        trials = np.median([case[f"trials {method}"] for case in own])
        cells = [TITLES[method], f"{trials:.0f}", percent([case[method][-1] for case in own])]
        if method != "auto":
            gaps = [case["auto"][-1] - case[method][-1] for case in own]
            whole, strict = speed_ups(own, method), speed_ups(own, method, own_time=True)
            cells += [
                f"{percent(gaps)} ± {np.std(gaps) / max(len(gaps) - 1, 1) ** 0.5:.1%}",
                f"{np.count_nonzero(whole)} of {len(own)}",
                f"{np.median(whole):.1f}x",
                f"{np.median(speed_ups([for_good(case) for case in own], method)):.1f}x",
                f"{np.median(strict):.1f}x",
            ]
        print("|", " | ".join(cells + [""] * (8 - len(cells))), "|")


def by_model(cases: dict[tuple[str, str], dict]) -> None:
    print("| Model |", " | ".join(TITLES[peer] for peer in PEERS), "|\n|---|" + "--:|" * len(PEERS))
    for model in MODELS:
        cells = []
        for peer in PEERS:
            own = [case for (_, kind), case in cases.items() if kind == model and peer in case]
            gaps = [case["auto"][-1] - case[peer][-1] for case in own]
            cells.append(f"{np.median(speed_ups(own, peer)):.1f}x, {percent(gaps)}" if own else "")
        print(f"| {model} |", " | ".join(cells), "|")


def losses(cases: dict[tuple[str, str], dict]) -> None:
    print("| Table | Model | Lowest test error | `auto` against it |\n|---|---|---|--:|")
    for (table, model), case in cases.items():
        finals = {TITLES[p]: case[p][-1] for p in PEERS if p in case} | {"The defaults": 0.0}
        best = min(finals, key=finals.get)
        if (gap := case["auto"][-1] - finals[best]) > math.log1p(MEANINGFUL):
            print(f"| {table} | {model} | {best} | {percent([gap])} |")
    worse = {key: case["auto"][-1] for key, case in cases.items() if case["auto"][-1] > 0.005}
    print("\nAbove the defaults' error:", {" ".join(k): percent([v]) for k, v in worse.items()})


def plot(groups: dict[str, list[dict]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(groups))
    for axes, (title, cases) in zip(panels, groups.items(), strict=True):
        for method, label in TITLES.items():
            curves = np.array([case[method] for case in cases])
            mean = 100 * np.expm1(np.where(np.isinf(curves), 0, curves).mean(axis=0))
            style = {"color": "black", "linewidth": 2.2} if method == "auto" else {"linewidth": 1.2}
            axes.plot(SHARES, mean, label=label, **style)
        axes.set(title=title, xlabel="Share of the time budget")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Test error against the defaults, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path)
    variant, given = Variant.parse(parser)
    cases = {
        (table, model): case
        for table in UNSEEN_TABLES + TUNING_TABLES
        for model in MODELS
        if (case := read_case(variant.folder(table, model), variant))
    }
    groups = {
        title: [case for (table, _), case in cases.items() if table in tables]
        for title, tables in (("Unseen tables", UNSEEN_TABLES), ("Tuning tables", TUNING_TABLES))
    }
    for title, group in groups.items():
        if group:
            print(f"\n{title}, with {sorted({case['seeds'] for case in group})} seeds\n")
            against_peers(group)
    for show in (by_model, losses):
        print()
        show(cases)
    if given.plot:
        plot(groups, given.plot)


if __name__ == "__main__":
    main()
