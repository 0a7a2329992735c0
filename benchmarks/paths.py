"""Time 100-point paths beside the peers: python benchmarks/paths.py SUITE.

Every run is written to results/paths_<suite>.csv. A peer is stopped once it is clearly slower
than the fastest peer so far, since only that one is compared. The suite "baseline" has the core
cells beside another version of skpenal, and "tall" has Gaussian ones beside scikit-learn.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from cells import ADDED, CORE, TALL, drawn_cells, kkt_error, make_data
from runner import job

RESULTS = Path(__file__).parent / "results"

SUITES = {"core": CORE, "added": ADDED, "drawn": None, "tall": TALL, "baseline": CORE}
#: The peers' tolerances in each suite.
MODES = dict.fromkeys(SUITES, ("default", "tight")) | {"added": ("tight",), "baseline": ("tight",)}
#: The peers of the headline. They run first, so that no other peer cuts their time short.
MAIN_PEERS = ["glmnet", "adelie"]


def peers(cell, suite):
    """Return the suite's libraries that can solve the cell."""
    if only := {"drawn": MAIN_PEERS, "tall": ["sklearn"], "baseline": ["baseline"]}.get(suite):
        return only
    others = {
        "gaussian": ["sklearn", "skglm", "glum"],
        "binomial": ["sklearn", "skglm", "glum"],
        "poisson": ["skglm", "glum"],
        # Neither has strata or entry times, and scikit-survival has no Efron ties.
        "cox": ["sksurv"] * (bool(cell.rho) and not cell.extra)
        + ["skglm"] * (cell.extra not in ("strata", "start-stop")),
    }
    return MAIN_PEERS + others[cell.model]


def measure(cell, suite, cap, without):
    """Yield a record for each library and tolerance."""
    data = make_data(cell)
    shared = {"cell": str(cell), "model": cell.model}
    with job(data, cell.model, cell.l1_ratio) as run:
        too_slow = {}
        libraries = [library for library in peers(cell, suite) if library not in without]
        for mode in ("skpenal", *MODES[suite]):
            fastest = cap
            for library in ["skpenal"] if mode == "skpenal" else libraries:
                if too_slow.get(library, 0) >= fastest:  # a tighter tolerance is no faster
                    record = {"status": "time-out", "seconds": too_slow[library]}
                    yield shared | record | {"library": library, "mode": mode}
                    continue
                budget = 0.3 if suite == "drawn" else 0.7
                result, error = run(library, mode == "tight", fastest, budget=budget), np.nan
                if result.status == "ok" and len(result.coefs) < len(data["alphas"]):
                    result.status = "incomplete"
                if result.status == "ok":
                    error = kkt_error(cell, data, result.coefs, result.intercepts)
                    fastest = min(fastest, result.seconds)
                too_slow[library] = result.seconds
                record = {"status": result.status, "seconds": result.seconds, "kkt": error}
                yield shared | record | {"library": library, "mode": mode}


def compare(runs):
    """Return a row for each cell, with the fastest peer at each tolerance."""
    rows = []
    for (cell, model), group in runs.groupby(["cell", "model"], sort=False):
        ours = group[group["mode"] == "skpenal"].iloc[0]
        row = {"cell": cell, "model": model, "seconds": ours["seconds"], "kkt": ours["kkt"]}
        for mode in group["mode"].unique()[1:]:
            usable = group[(group["mode"] == mode) & group["status"].isin(["ok", "time-out"])]
            best = usable.sort_values(["seconds", "status"]).iloc[0]
            row |= {
                f"{mode}_peer": best["library"] if best["status"] == "ok" else "time-out",
                f"{mode}_seconds": best["seconds"],
                f"{mode}_kkt": best["kkt"],
                f"{mode}_gain": best["seconds"] / ours["seconds"],
            }
        rows.append(row)
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--seed", type=int, default=2029, help="of the drawn shapes")
    parser.add_argument("--shapes", type=int, default=15, help="how many to draw")
    parser.add_argument("--cap", type=float, default=60, help="seconds for one peer")
    parser.add_argument("--only", type=int, nargs="+", help="positions of cells; saves nothing")
    parser.add_argument("--without", nargs="+", default=[], help="peers to leave out")
    options = parser.parse_args()
    suite = options.suite
    cells = SUITES[suite] or drawn_cells(options.seed, options.shapes)
    records = []
    for cell in [cells[k] for k in options.only] if options.only else cells:
        records += measure(cell, suite, options.cap, options.without)
        runs = pd.DataFrame(records)
        if not options.only:
            runs.to_csv(RESULTS / f"paths_{suite}.csv", index=False, float_format="%.4g")
        print(cell, cell.model, flush=True)
    table = compare(runs)
    print(table.to_string(index=False, float_format="%.3g"))
    for mode in MODES[suite]:
        gains = table[f"{mode}_gain"]
        print(f"{mode}: geometric mean {np.exp(np.log(gains).mean()):.1f}, least {gains.min():.2f}")


if __name__ == "__main__":
    main()
