"""How many operations a training step launches, counted in its traced graph."""

from collections import Counter
from typing import Any

_FREE = {"Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp"}
COMPILED = "an XLA program"


def count(step: Any) -> Counter[str]:
    """By kind, for a `tf.function` that has been traced once. A branch counts with both arms."""
    (traced,) = step._list_all_concrete_functions()
    graph = traced.graph.as_graph_def()
    functions = {each.signature.name: each for each in graph.library.function}

    def within(nodes: Any) -> Counter[str]:
        found: Counter[str] = Counter()
        for node in nodes:
            called = [functions[a.func.name] for a in node.attr.values() if a.func.name]
            if any(each.attr["_XlaMustCompile"].b for each in called):
                found[COMPILED] += 1
                continue
            if node.op not in _FREE and not node.op.endswith("PartitionedCall"):
                found[node.op] += 1
            for each in called:
                found += within(each.node_def)
        return found

    return within(graph.node)


def main() -> None:
    """For the gradient phase of `kaggle_finetune`. Tracing needs no GPU, and runs nothing."""
    from benchmarks.timing import WHOLE_NETWORK
    from dogs_cats import load_config
    from dogs_cats.convert.store import prepare_records
    from dogs_cats.models.pretrained import initial_model
    from dogs_cats.runtime import devices
    from dogs_cats.training.engines.engine import engine_params

    config = load_config(
        "kaggle_finetune", [*WHOLE_NETWORK, "data.source=drawn:72", "model.weights=null"]
    )
    on, records = devices.start(config.runtime), prepare_records(config.data)
    from dogs_cats.data.dataset import input_fn
    from dogs_cats.training.engines.native import NativeEngine

    model, _ = initial_model(config.model, records.classes, config.seed)
    for precision, xla in [("bfloat16", True), ("float16", True), ("float16", False)]:
        params = engine_params(config, 1, records, model, on)
        params |= {"precision": precision, "xla": xla, "tiled": False}
        step = NativeEngine(params, {}, on).step
        step.get_concrete_function(*next(iter(input_fn("train", params))))
        found = count(step)
        branches = found["If"] + found["StatelessIf"]
        print(f"{precision}, XLA {xla}: {found.total():,} operations, {branches} branches")


if __name__ == "__main__":
    main()
