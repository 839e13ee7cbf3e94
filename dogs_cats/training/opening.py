"""Opening a run for a command: its lock, its reading, and whether there is work left to do."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dogs_cats.base import cache, messages, signals
from dogs_cats.config import Config, Data
from dogs_cats.convert import store
from dogs_cats.data.records import Records
from dogs_cats.evaluation.summary import Summary
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.runs import locking, reading, run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime import devices, hosts
from dogs_cats.sources.files import downloads, locations
from dogs_cats.training import resuming, run_config
from dogs_cats.training.engines.engine import require_estimator
from dogs_cats.training.hooks import Hook
from dogs_cats.training.job import Request


@dataclass(frozen=True)
class OpenRun:
    """A run folder that a `train` command has locked."""

    config: Config
    """The command's settings, completed by those of the run."""
    given: Data
    """The command's own settings for the source."""
    run: RunFolder
    cluster: hosts.Hosts
    restart: bool
    finished: Summary | None
    """The run's summary, if there is nothing to do."""

    def with_records(self, hooks: Sequence[Hook]) -> Request:
        """Starts the devices and reads the source, which is all that training needs."""
        on, started = self._start_devices(), time.monotonic()
        records = self._records()
        if records.has_labels:
            number_format = f", {on.number_format}" if on.strategy else ""
            model = f"{self.config.model.name} on {on.description}{number_format}"
            messages.say(f"{store.describe(records)}. {model}.")
        extractor = Extractor(on)
        return Request(
            self.config, self.run, records, extractor, hooks, started, restart=self.restart
        )

    def _start_devices(self) -> devices.Devices:
        locations.check(self.config.data)  # before the slow import of TensorFlow
        phases = self.config.phases
        on_openvino = all(phase.train == "head" and phase.frozen_precision for phase in phases)
        start = devices.start_lazily if on_openvino else devices.start
        return start(self.config.runtime, self.cluster)

    def _records(self) -> Records:
        records = store.training_records(self.config.data)
        if not self.restart:
            return run_records.to_go_on_with(self.run, records)
        resuming.check_decisions_apply(self.run, self.given, records)
        return records


@contextmanager
def opened(config: Config, restart: bool) -> Iterator[OpenRun]:
    """Inside the block, no other process writes to the run, and a signal stops it cleanly."""
    config, cluster = run_config.with_absolute_paths(config), hosts.from_environment()
    if config.engine == "estimator":
        require_estimator(cluster.count)
    with (
        signals.handled(),
        cache.holding(),
        downloads.asking_once(),
        locking.opened(config.model_dir, cluster.is_chief) as run,
    ):
        given, finished = config.data, None
        config = config.resolved(data=reading.for_training(run, given, restart))
        if not restart:
            config = resuming.as_begun(config, run)
            finished = resuming.up_to_date(config, run, cluster.is_chief)
        can_train = not locations.is_gone(config.data)
        if finished and can_train and (name := resuming.newly_available(config, run)):
            messages.say(f"{run} could not download {name}, and now can, so it trains anew.")
            finished, restart = None, True
        if finished:
            messages.say(f"{run} is already finished. To train it anew, add --restart.")
        yield OpenRun(config, given, run, cluster, restart, finished)
