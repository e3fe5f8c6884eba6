"""Turn the JSON of scripts/benchmark.py on the CPU into a chart and a Markdown table.

It needs the suite convolution in float32 at batch 1, and cpu_extras for the machine's GEMM rate
and memory bandwidth. Each library counts in whichever layout is faster for it.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks._report import MOST_RATIO

from pycudnn import ConvProblem, Error, workloads

PASSES = {"forward": "Forward", "backward_data": "Data", "backward_filter": "Filter"}


class Pass(NamedTuple):
    """One pass of one layer."""

    ratio: float
    flops_per_second: float
    bytes_per_second: float
    untuned: list[float]  # the default's time over the tuned plan's, in each layout
    dense: bool


Layers = dict[str, dict[str, Pass]]


def layers_of(rows: list[dict[str, Any]], workload: str) -> Layers:
    known = workloads.load(workload, batch=1).passes(dtype="float32", batch=1)
    problems = {f"{layer.network} {layer.name}": layer.problem for layer in known}
    layouts = defaultdict(list)
    for row in rows:
        if row["suite"] == "convolution" and row["ratio"] and not row["failure"]:
            layouts[row["name"], row["group"].split()[1]].append(row)
    layers: Layers = defaultdict(dict)
    for (name, direction), twins in layouts.items():
        ours, theirs = (min(row[side] for row in twins) for side in ("ours", "theirs"))
        problem = problems[name]
        if problem.flops != twins[0]["details"]["flops"]:
            raise ValueError(f"{name} was not measured at batch 1")
        layers[name][direction] = Pass(
            theirs / ours,
            problem.flops / ours,
            sum(spec.nbytes for spec in problem.tensors.values()) / ours,
            [row["details"]["untuned"] for row in twins if "untuned" in row["details"]],
            _dense(problem),
        )
    return layers


def _dense(problem: ConvProblem) -> bool:
    outputs, inputs, *kernel = problem.weight_shape
    return kernel == [3, 3, 3] and set(problem.stride) == {1} and min(inputs, outputs) >= 32


def machine_rate(rows: list[dict[str, Any]], key: str) -> float:
    for row in rows:
        if row["suite"] == "cpu_extras" and key in row["details"]:
            return row["details"][key]
    sys.exit("plot_cpu: the machine's rates are missing; add a run of the suite cpu_extras")


def markdown(layers: Layers, gemm: float, bandwidth: float) -> str:
    lines = ["| Against PyTorch | Layers | Geometric mean | Least |", "|---|--:|--:|--:|"]
    groups = {
        title: [layer[direction] for layer in layers.values() if direction in layer]
        for direction, title in PASSES.items()
    }
    tuned = [loss for group in groups.values() for each in group for loss in each.untuned]
    groups["Forward, dense 3x3x3"] = [each for each in groups["Forward"] if each.dense]
    for title, group in groups.items():
        if ratios := [each.ratio for each in group]:
            mean = statistics.geometric_mean(min(ratio, MOST_RATIO) for ratio in ratios)
            lines.append(f"| {title} | {len(ratios)} | {mean:.2f}x | {min(ratios):.2f}x |")
    if tuned:
        lines += [
            "",
            f"The untuned default takes {statistics.geometric_mean(tuned):.3f} times as long as "
            f"the tuned choice (geometric mean), and at worst {max(tuned):.2f} times. It loses "
            f"over 10% in {sum(loss > 1.1 for loss in tuned)} of {len(tuned)} cases.",
        ]
    lines += [
        "",
        f"The machine multiplies matrices at {gemm / 1e9:.0f} GFLOP/s and streams memory at "
        f"{bandwidth / 1e9:.1f} GB/s. Rates count the operations of a direct sum, so Winograd can "
        "pass 100%, and each tensor's bytes once.",
        "",
        "| Layer | "
        + " | ".join(f"{title} | GFLOP/s (of GEMM) | GB/s (of memory)" for title in PASSES.values())
        + " |",
        "|---" + "|--:" * 3 * len(PASSES) + "|",
    ]
    for name, layer in layers.items():
        cells = [name.replace("|", "&#124;")]
        for each in map(layer.get, PASSES):
            if each is None:
                cells += ["-"] * 3
                continue
            flops, traffic = each.flops_per_second, each.bytes_per_second
            cells += [
                f"{each.ratio:.2f}x",
                f"{flops / 1e9:.0f} ({flops / gemm:.0%})",
                f"{traffic / 1e9:.1f} ({traffic / bandwidth:.0%})",
            ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(layers: Layers, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    settings = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}
    matplotlib.rcParams.update(settings | {"font.size": 8})
    figure = Figure((8, 1.2 + 0.19 * len(layers)), layout="constrained")
    axes = figure.subplots()
    for (direction, title), marker in zip(PASSES.items(), "os^", strict=True):
        ratios = [getattr(layer.get(direction), "ratio", float("nan")) for layer in layers.values()]
        axes.plot(ratios, list(layers), marker, markersize=5, alpha=0.85, label=title)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed against PyTorch, each in its better layout (right is faster)")
    axes.set_ylim(len(layers) - 0.5, -0.5)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=len(PASSES), frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="JSON files of one machine")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="where to write the SVG")
    parser.add_argument("--workload", default="all", help="as given to the benchmark")
    options = parser.parse_args()
    try:
        rows = [row for path in options.results for row in json.loads(path.read_bytes())["rows"]]
        layers = layers_of(rows, options.workload)
    except (Error, OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the results of scripts/benchmark.py: {error!r}")
    if not layers:
        parser.error("the results have no rows of the suite convolution")
    rates = (machine_rate(rows, key) for key in ("flops_per_second", "bytes_per_second"))
    print(markdown(layers, *rates))
    if options.chart:
        draw(layers, options.chart)


if __name__ == "__main__":
    main()
