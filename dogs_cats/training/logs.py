"""The hooks that write things down: `metrics.jsonl`, messages and TensorBoard."""

import io
import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto import event_pb2

from dogs_cats.base import messages
from dogs_cats.data import tfrecord
from dogs_cats.tasks.scores import without_usual_unit
from dogs_cats.training.hooks import Control, Hook, Step, Throughput
from dogs_cats.training.state import Evaluation

POINTS_FOR_A_CURVE = 20


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        error.filename = str(path)
        raise


class MetricsFile(Hook):
    """Holds no timings, so that a resumed run writes the very bytes of one left alone."""

    def __init__(self, path: Path, kept_bytes: int) -> None:
        """Lines past `kept_bytes` came after the checkpoint, and will be written again."""
        self._path = path
        with path.open("a+b") as file:
            file.seek(0)
            kept = file.read(kept_bytes)
            file.truncate(kept.rfind(b"\n") + 1)
        if len(kept) < kept_bytes:
            messages.warn(
                f"{path} is missing or cut short. The lost lines cannot be rebuilt, so the "
                "report's curves lack them."
            )

    def synced_bytes(self) -> int:
        with self._path.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def _write(self, line: dict[str, Any]) -> None:
        _append(self._path, json.dumps(line).encode() + b"\n")

    def after_step(self, step: Step, control: Control) -> None:
        if step.logged:
            names = ("step", "phase", "epoch", "loss", "learning_rate", "batch_size")
            self._write({name: getattr(step, name) for name in names})

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        fields = asdict(evaluation, dict_factory=without_usual_unit)
        self._write({key: value for key, value in fields.items() if value is not None})


class MessageLog(Hook):
    def __init__(self, throughput: Throughput, are_misleading: bool) -> None:
        self._throughput, self._are_misleading = throughput, are_misleading

    def after_step(self, step: Step, control: Control) -> None:
        if step.logged:
            line = f"step {step.step}, epoch {step.epoch:.2f}: loss {step.loss:.4f}"
            line += f", rate {step.learning_rate:.2g}"
            if speed := self._throughput.latest:
                line += f", {speed['images_per_second']:,.1f} images/s"
                line += f" ({speed['input_wait_share']:.0%} waiting for input)"
            messages.say(line, "detail")

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        named = {
            "Validation": evaluation.validation,
            "Cross-validation": evaluation.cross_validation,
        }
        if evaluation.validation == evaluation.cross_validation:
            del named["Validation"]
        for name, scores in named.items():
            if scores and not self._are_misleading:
                # The run's own score, which comes last, allows for the choices made on these.
                messages.say(scores.line(f"{name}, provisional"))


class TensorBoard(Hook):
    """Writes event files itself: `tf.summary` does nothing inside an Estimator's hook."""

    def __init__(
        self, folder: Path, first_step: int, throughput: Throughput, from_first_step: bool
    ) -> None:
        """`from_first_step` adds each of a run's first steps, for one that a limit stops early."""
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._throughput = throughput
        self._every_step_until = POINTS_FOR_A_CURVE if from_first_step else 0
        self._write(file_version="brain.Event:2")
        # Tells TensorBoard to drop what an interrupted run logged after its last checkpoint.
        self._write(step=first_step + 1, session_log={"status": event_pb2.SessionLog.START})

    def _write(self, **fields: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields)
        _append(self._path, tfrecord.frame(event.SerializeToString()))

    def _scalars(self, step: int, values: dict[str, float]) -> None:
        tagged = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._write(step=step, summary={"value": tagged})

    def show(self, tag: str, step: int, picture: Image.Image) -> None:
        picture.save(encoded := io.BytesIO(), "png", compress_level=1)
        size = {"height": picture.height, "width": picture.width, "colorspace": 3}
        image = size | {"encoded_image_string": encoded.getvalue()}
        self._write(step=step, summary={"value": [{"tag": tag, "image": image}]})

    def after_step(self, step: Step, control: Control) -> None:
        if step.logged or step.step <= self._every_step_until:
            values = {name: getattr(step, name) for name in ("loss", "learning_rate", "batch_size")}
            self._scalars(step.step, values | self._throughput.latest)

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        figures = evaluation.validation.figures()
        self._scalars(evaluation.step, {f"validation/{k}": value for k, value in figures.items()})
