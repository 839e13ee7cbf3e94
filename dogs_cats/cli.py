"""The command line: parse, call, print. Commands import what they need, so `--help` is quick."""

import errno
import itertools
import json
import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer
from typer.core import TyperGroup

from dogs_cats.base import cache, signals, terminal
from dogs_cats.base.errors import OUT_OF_MEMORY, Stopped, TrainingError, UserError
from dogs_cats.base.text import are_numbers, printable, some, without_secrets
from dogs_cats.storage import buckets


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # a usage error repeats the words that were typed
            error.message = without_secrets(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Train an image classifier on TensorFlow, from the download to the submission.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Recall = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CLASS=SHARE",
        help="Answer CLASS often enough to find this share of its images, as in malignant=0.95.",
    ),
]


def _written(description: str) -> Any:
    """An option that names a file or folder to write."""

    def local(option: typer.CallbackParam, path: Path | None) -> Path | None:
        buckets.require_local(path, option.opts[0])
        return path and path.expanduser()

    return typer.Option(help=description, callback=local)


def _print(text: str) -> None:
    print(printable(without_secrets(text)))


def _example(words: str) -> str:
    """The last line of a command's help."""
    return f"Example: dogs-cats {words}"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        _print(f"dogs-cats {version('dogs-cats')}")
        raise typer.Exit


@app.callback(epilog=_example("train photos"))
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def _complete_preset(incomplete: str) -> list[str]:
    from dogs_cats.config import completion

    return completion.presets(incomplete)


def _complete_key(incomplete: str) -> list[str]:
    from dogs_cats.config import completion

    return completion.keys(incomplete)


@app.command(epilog=_example("train photos data.max_images=500"))
def train(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE|KEY=VALUE",
            help="Labelled photos (a folder, an archive, a URL or a table), and settings such as seed=1.",
            autocompletion=_complete_key,
        ),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(
            help="A YAML file, or a preset such as best or kaggle, to use in place of the auto preset. "
            "The config names the run folder, and may name the source.",
            autocompletion=_complete_preset,
        ),
    ] = None,
    restart: Annotated[
        bool,
        typer.Option(
            "--restart",
            help="Train from the beginning. The old run is moved aside, and its settings for reading "
            "the source, such as corrections, are kept.",
        ),
    ] = False,
) -> None:
    """Train a model on labelled photos. Run the same command again to resume.

    Without --config, the run folder is named after the source: photos gives runs/photos.
    """
    from dogs_cats.training.arguments import config_of

    loaded = config_of(words or (), config)

    from dogs_cats import pipeline
    from dogs_cats.report import closing
    from dogs_cats.runtime import devices

    devices.keep_freed_memory()
    summary = pipeline.train_and_evaluate(loaded, restart=restart)
    _print("\n".join(closing.lines(loaded.model_dir, cast("Any", summary))))


def _data_section(words: list[str] | None, config: str | None) -> Any:
    """From sources and `data.KEY=VALUE` overrides, in any order."""
    from dogs_cats.config.loading import load_config, sources_and_overrides

    paths, overrides = sources_and_overrides(words or ())
    if others := [word for word in overrides if not word.startswith(("data.", "metric="))]:
        raise UserError(f"{others[0]} is not a source, nor a setting of the form data.KEY=VALUE.")
    data = load_config(config, overrides).data
    return data.model_copy(update={"source": paths}) if paths else data


Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE... [data.KEY=VALUE]...",
        help="A folder, an archive, a URL, a table or TFRecords, and settings such as data.max_images=500.",
    ),
]
DataConfig = Annotated[
    str | None, typer.Option(help="Take the data settings from this YAML file or preset.")
]


@app.command(epilog=_example("convert photos --out records"))
def convert(
    out: Annotated[Path, _written("The folder to write the records to.")],
    source: Sources = None,
    config: DataConfig = None,
) -> None:
    """Convert a source to shuffled TFRecord shards with a manifest. `train` does this for you."""
    from dogs_cats.convert import store

    records = store.prepare_records(_data_section(source, config), out)
    _print(f"{store.describe(records)}\nRecords: {out}")


@app.command(epilog=_example("inspect photos --sheet samples.png"))
def inspect(
    source: Sources = None,
    as_json: Json = False,
    sheet: Annotated[
        Path | None, _written("Draw sample images with their labels in this PNG file.")
    ] = None,
    table: Annotated[
        Path | None, _written("List the images in this CSV file, so that you can fill in labels.")
    ] = None,
    config: DataConfig = None,
) -> None:
    """Show how a source would be read, without converting it. Exits 2 if it cannot be read."""
    from dogs_cats.convert import inspection
    from dogs_cats.runs import overwriting

    data = _data_section(source, config)
    inputs = [config, *overwriting.read_for(data)]
    with (
        overwriting.guarded(sheet, inputs=inputs),
        overwriting.guarded(table, inputs=inputs, is_for_editing=True),
    ):
        found = inspection.inspect(data, sheet, table)
    if as_json or found.count:
        _print(json.dumps(asdict(found), indent=2) if as_json else found.as_text())
    if table:
        for problem in found.problems:
            terminal.message(
                "warning", f"As it is, the source is refused. {problem.splitlines()[0]}"
            )
        encoding = [f"data.encoding={data.encoding}"] if data.encoding else []
        terminal.message(
            "note",
            f"Wrote {table}. Fill in `label`, and `group` for images that belong together, such as "
            f"one patient's. Then run: {shlex.join(['dogs-cats', 'train', str(table), *encoding])}",
        )
    elif found.problems:
        raise UserError(some(found.problems, 20, "\n"))


def _say_blend_scores(scores: Any) -> None:
    if scores:
        terminal.message("note", str(scores))


def _runs_and_rest(words: list[str]) -> tuple[list[str], list[str]]:
    """The first word is a run, and so is each run folder that directly follows it."""
    from dogs_cats.runs.folder import is_run

    count = 1 + len(list(itertools.takewhile(is_run, words[1:])))
    return words[:count], words[count:]


def _load(runs: list[str], recall: list[str] | None) -> Any:
    from dogs_cats.inference.trained import load_run

    if not recall:
        return load_run(runs)
    name, _, share = recall[0].rpartition("=")
    if len(recall) > 1 or not name or not are_numbers([share]):
        raise UserError("Give --recall once, with a class and a share, as in malignant=0.95.")
    return load_run(runs).with_recall(name, float(share))


@app.command(epilog=_example("evaluate runs/photos more_photos"))
def evaluate(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... [SOURCE [data.KEY=VALUE]...]",
            help="A run folder, or several to blend. Then, if you like, labelled images or "
            "TFRecords to score on, and settings that say how to read them.",
        ),
    ],
    as_json: Json = False,
    recall: Recall = None,
    report: Annotated[
        Path | None, _written("Also write the scores and their charts to this HTML file.")
    ] = None,
) -> None:
    """Score a run on its held-out images, or on the labelled images of SOURCE that are new to it."""
    from dogs_cats.config.loading import sources_and_overrides
    from dogs_cats.inference import scoring
    from dogs_cats.report import page
    from dogs_cats.report.scorecard import Scorecard
    from dogs_cats.runs import overwriting

    runs, rest = _runs_and_rest(words)
    sources, overrides = sources_and_overrides(rest)
    if rest and len(sources) != 1:
        raise UserError(f"Give one source of labelled images after the run; found {len(sources)}.")
    source = sources[0] if sources else None
    run = _load(runs, recall)
    with overwriting.guarded(report, run._folders, [source]):
        scored = run._scored(source, overrides)
        _say_blend_scores(run.blend_scores)
        points = scoring.operating_points(run._loaded, scored, source is None) if recall else None
        card = Scorecard(scored, run._loaded.predictor.main.label_numbers, points)
        title = source or scoring.title(run._folders, scored.predictions)
        if report:
            page.write_evaluation(report, run._folders, without_secrets(title), scored, card)
    _print(json.dumps(card.as_json()) if as_json else "\n".join(card.lines(title)))


@app.command(epilog=_example("submit runs/photos --out submission.csv"))
def submit(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="A run folder, or several to blend.")
    ],
    out: Annotated[Path, _written("The CSV file to write.")],
    source: Annotated[
        str | None, typer.Option(help="Answer these test images, in place of the run's own.")
    ] = None,
    hard_labels: Annotated[
        bool,
        typer.Option(
            "--hard-labels", help="Write each answer, such as 0 or 1, in place of probabilities."
        ),
    ] = False,
    upload: Annotated[bool, typer.Option("--upload", help="Also send the file to Kaggle.")] = False,
    competition: Annotated[
        str | None,
        typer.Option(
            help="The competition that --upload sends to. A run on Dogs vs. Cats Redux needs none."
        ),
    ] = None,
) -> None:
    """Write a Kaggle submission from finished runs."""
    from dogs_cats.inference.submission import submit
    from dogs_cats.kaggle import client, sample
    from dogs_cats.runs import overwriting
    from dogs_cats.runs.folder import finished_run

    folders = [finished_run(path) for path in runs]
    with overwriting.guarded(out, folders, [source], is_submission=True):
        records, blend_scores = submit(folders, source, out, hard_labels)
    _say_blend_scores(blend_scores)
    _print(f"Submission: {out}")
    if upload:
        classes, data = folders[0].read_summary()["classes"], folders[0].read_config().data
        competition = competition or sample.redux_competition(records, classes, data.sources)
        description = "dogs-cats: " + ", ".join(Path(run).name for run in runs)
        client.upload(out, competition, description)
        _print(f"Sent to https://www.kaggle.com/c/{competition}/submissions")


@app.command(epilog=_example("predict runs/photos more_photos --out predictions.csv"))
def predict(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... IMAGES...",
            help="A run folder, or several to blend. Then the images: files, folders, archives or tables.",
        ),
    ],
    out: Annotated[Path | None, _written("Write the answers to this CSV file.")] = None,
    abstain: Annotated[
        bool,
        typer.Option(
            "--abstain",
            help="Mark the answers that a person should check, as unsure or unfamiliar.",
        ),
    ] = False,
    precision: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="With --abstain: the share of unmarked answers that must be right, as in 0.99.",
        ),
    ] = None,
    sort_into: Annotated[
        Path | None, _written("Copy each image into this folder, in a subfolder for its answer.")
    ] = None,
    recall: Recall = None,
    familiarity: Annotated[
        bool,
        typer.Option(
            "--familiarity",
            help="Add a column for how much each image is like the training images, from 0 to 1.",
        ),
    ] = False,
    explain: Annotated[
        Path | None,
        _written("Save a heat map of each image in this folder, to show what the model looked at."),
    ] = None,
    explain_class: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS", help="With --explain: the class whose evidence the heat maps show."
        ),
    ] = None,
) -> None:
    """Predict the labels of images. Prints a table on a terminal, and CSV otherwise."""
    from dogs_cats.inference import bulk
    from dogs_cats.runs import overwriting

    if len(words) < 2:
        raise UserError("Give the images to label after the run: files, folders or archives.")
    if explain_class is not None and not explain:
        raise UserError("--explain-class is only for heat maps. Add --explain FOLDER.")
    runs, images = _runs_and_rest(words[:-1])
    run, images = _load(runs, recall), [*images, words[-1]]
    with overwriting.guarded(out, run._folders, images):
        options = bulk.Options(abstain, precision, sort_into, familiarity, explain, explain_class)
        bulk.predict(run, images, out or sys.stdout, options)


@app.command(epilog=_example("compare runs/old runs/new --on more_photos"))
def compare(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... [data.KEY=VALUE]...",
            help="The run folders. With --on, settings that say how to read SOURCE may follow.",
        ),
    ],
    on: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Score two runs on these labelled images.")
    ] = None,
    out: Annotated[
        Path | None, _written("With --on: list the answers that differ in this CSV file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare runs: the settings that differ, the scores, and whether the gap could be chance."""
    from dogs_cats.config.loading import sources_and_overrides
    from dogs_cats.report import comparison

    runs, overrides = sources_and_overrides(words)
    if on and len(runs) == 2:
        found, lines = comparison.on_source(runs, on, overrides, out)
    elif on or out or as_json or overrides:
        raise UserError("Options and settings need two runs and a source: OLD NEW --on SOURCE.")
    else:
        lines = comparison.side_by_side(runs)
    _print(json.dumps(found) if as_json else "\n".join(lines).rstrip())


@app.command(epilog=_example("export runs/photos --format onnx --out model.onnx"))
def export(
    run: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="A run folder, or several to blend.")
    ],
    kind: Annotated[
        Literal["savedmodel", "litert", "onnx", "web"],
        typer.Option("--format", help="The format to write. savedmodel and web are folders."),
    ],
    out: Annotated[Path, _written("The folder or file to write.")],
    quantize: Annotated[
        Literal["int8"] | None,
        typer.Option(
            help="Store the weights as int8, for about a quarter of the size. Not for savedmodel."
        ),
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=4096,
            metavar="N",
            help="Make an onnx or litert file take one image of N by N pixels, as phones' GPUs need.",
        ),
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="Mark enough answers as unsure that this share of the others is right.",
        ),
    ] = None,
    recall: Recall = None,
) -> None:
    """Export a run as a model that works without dogs-cats, and check the model against the run."""
    from dogs_cats.inference.exports.export import export
    from dogs_cats.inference.exports.whole_run import Options
    from dogs_cats.runs import overwriting
    from dogs_cats.runs.folder import finished_run

    folders = [finished_run(path) for path in run]
    with overwriting.guarded(out, folders):
        done = export(_load(run, recall), kind, out, Options(bool(quantize), size), precision)
    _print(f"Exported: {out}")
    _print(
        f"  Size {done.megabytes:.1f} MB; speed {done.milliseconds:.1f} ms an image on this CPU."
    )
    _print(f"  Agreement with the run, on {done.checked_on}: {done.agreement}.")
    for line in done.scores:
        _print(f"  {line}")


@app.command("cache", epilog=_example("cache --max-size 10GB"))
def show_cache(
    older_than: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="DAYS",
            help="Delete the entries that have not been used for this many days.",
        ),
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Delete the least recently used entries until the cache fits a size such as 10GB.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the cached records, features and downloads, or delete some. Entries in use are kept."""
    from dogs_cats.report import cache_listing

    if older_than is not None or max_size is not None:
        terminal.message("note", cache_listing.prune(older_than, max_size))
    found = cache_listing.entries()
    _print(
        json.dumps(list(map(asdict, found)), indent=2) if as_json else cache_listing.as_text(found)
    )


@app.command(epilog=_example("doctor"))
def doctor(
    cuda: Annotated[
        bool,
        typer.Option(
            "--cuda", help="Require CUDA's libraries, even on a machine with no NVIDIA driver."
        ),
    ] = False,
    benchmark: Annotated[
        bool, typer.Option("--benchmark", help="Also time a short training job on each device.")
    ] = False,
) -> None:
    """Check versions, the driver, CUDA's libraries and each device. Exits 2 on a fault."""
    from dogs_cats.runtime.doctor import examine
    from dogs_cats.training.benchmark import run_everywhere

    remedies = []
    for finding in itertools.chain(examine(cuda), run_everywhere() if benchmark else ()):
        _print(f"{'FAULT' if finding.remedy else '':6}{finding.subject:20}{finding.state}")
        if finding.remedy:
            remedies.append(finding.remedy)
    if remedies:
        raise UserError("\n".join(dict.fromkeys(remedies)))


Host = Annotated[
    str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines connect.")
]
Port = Annotated[
    int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes any free port.")
]


def _announce(url: str) -> None:
    print(f"Open {url}", flush=True)


@app.command(epilog=_example("label photos"))
def label(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE [KEY=VALUE]...",
            help="A folder or an archive of photos, and the settings that you will train with.",
        ),
    ],
    run: Annotated[
        str | None,
        typer.Option(help="Review the suspect labels and the duplicates that this run found."),
    ] = None,
    labels: Annotated[
        Path | None,
        _written(
            "The CSV file that holds your labels. For the source photos, the default is photos-labels.csv."
        ),
    ] = None,
    config: Annotated[
        str | None, typer.Option(help="The YAML file or preset that you will train with.")
    ] = None,
    port: Port = 8502,
    host: Host = "127.0.0.1",
) -> None:
    """Label photos in a browser, with a model's help."""
    from dogs_cats import web

    web.require_extra()
    from dogs_cats.web.label import app, settings

    app.run(settings.of_command(words, config, run, labels), host, port, _announce)


@app.command(epilog=_example("serve runs/photos"))
def serve(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="A run folder, or several to blend.")
    ],
    precision: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="Mark enough answers as unsure that this share of the others is right.",
        ),
    ] = None,
    recall: Recall = None,
    port: Port = 8501,
    host: Host = "127.0.0.1",
) -> None:
    """Serve predictions over HTTP, with TensorFlow Serving's REST API and a page to try photos on."""
    from dogs_cats import web

    web.require_extra()
    from dogs_cats.web.serve import app

    app.run(lambda: _load(runs, recall), precision, host, port, _announce)


def _about_disk(error: OSError) -> str | None:
    place = error.filename or "a file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full ({error.strerror}), so {place} could not be written. What was "
            "saved is intact: free some space and run the command again."
        )
    if error.filename:
        return f"{place}: {error.strerror}. Check the path and its permissions."
    return None


def main(arguments: list[str] | None = None) -> None:
    """Runs a command, and exits with its status."""
    message, status = None, 0
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with signals.handled(), cache.holding():
        try:
            command = typer.main.get_command(app)
            command.main(arguments, "dogs-cats")
        except Stopped as stop:
            how = ", without --restart," if "--restart" in (arguments or sys.argv) else ""
            message = f"Stopped. Run the same command again{how} to go on."
            status = stop.exit_status
        except UserError as error:
            message, status = str(error), 2
        except MemoryError:
            message, status = OUT_OF_MEMORY, 2
        except TrainingError as error:
            terminal.message("error", str(error))
            os._exit(1)  # TensorFlow's orderly exit would wait for the host that is gone
        except OSError as error:
            if not (about := _about_disk(error)):
                raise
            message, status = about, 2
        if message:
            terminal.message("error" if status == 2 else "note", message)
    sys.exit(status)
