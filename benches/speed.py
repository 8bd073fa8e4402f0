"""Time curvexp beside its peers, and print a Markdown table.

    python benches/speed.py [topic ...] [--headline] [--only TEXT]

Everything runs on one thread. The rows marked for it then run again in a process with two.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import best_times, duration

TOPICS = sorted(path.stem for path in (Path(__file__).parent / "cases").glob("[a-z]*.py"))


def selected(options):
    for topic in options.topics or TOPICS:
        for case in importlib.import_module(f"cases.{topic}").cases():
            wanted = case.target or case.threads or not options.headline
            if wanted and options.only in case.name:
                yield case


def compare(options):
    """Print a row for each case, and return the times of those that use threads."""
    print("| work | curvexp | fastest peer | ratio | target | error |\n|---|---|---|---|---|---|")
    single = {}
    for case in selected(options):
        ours, *others = best_times([case.ours, *case.peers.values()])
        time, peer = min(zip(others, case.peers, strict=True))
        ratio = time / ours
        target = (
            f"{case.target:g}x{'' if ratio >= case.target else ', missed'}" if case.target else ""
        )
        error = f"{case.error():.0e}" if case.error else ""
        cells = [
            case.name,
            duration(ours),
            f"{peer} {duration(time)}",
            f"{ratio:,.2f}x",
            target,
            error,
        ]
        print("|", " | ".join(cells), "|", flush=True)
        if case.threads:
            single[case.name] = ours
    return single


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=", ".join(TOPICS))
    parser.add_argument("--headline", action="store_true", help="only the rows with a target")
    parser.add_argument("--only", default="", help="only the rows whose name has this text")
    parser.add_argument("--two-threads", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    # NumPy, JAX and curvexp read these when the cases first import them.
    os.environ.update(
        RAYON_NUM_THREADS="2" if options.two_threads else "1",
        OPENBLAS_NUM_THREADS="1",
        XLA_FLAGS="--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
        JAX_ENABLE_X64="1",
    )
    if options.two_threads:
        cases = (case for case in selected(options) if case.threads)
        print(json.dumps({case.name: best_times([case.ours], 1.0)[0] for case in cases}))
        return
    single = compare(options)
    if single:
        output = subprocess.check_output([sys.executable, *sys.argv, "--two-threads"], text=True)
        print("\n| work | one thread | two threads | ratio |\n|---|---|---|---|")
        for name, double in json.loads(output.splitlines()[-1]).items():
            cells = [
                name,
                duration(single[name]),
                duration(double),
                f"{single[name] / double:.2f}x",
            ]
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
