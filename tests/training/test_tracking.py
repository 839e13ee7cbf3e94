"""Runs in TensorBoard's HParams tab, and in MLflow by the manual's hook."""

import json
import re
import signal

import pytest
from helpers import HEAD, ROOT, metrics, summary, tiny_config
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from dogs_cats import Hook, Stopped, load_config, train_and_evaluate


def hparams_tab(folder):
    """Each row's settings and scores, by its name, as TensorBoard's server gives them to its page."""
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder))
    events.Reload()
    context = TBContext(data_provider=data_provider.MultiplexerDataProvider(events, str(folder)))
    route = HParamsPlugin(context).get_plugin_apps()["/session_groups"]
    request = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 10}
    return {
        row["name"]: row["hparams"] | {m["name"]["tag"]: m["value"] for m in row["metricValues"]}
        for row in json.loads(Client(route).post(json=request).text)["sessionGroups"]
    }


def test_tensorboard_has_each_runs_latest_settings_and_final_scores(train, tmp_path):
    train(HEAD)
    train(HEAD, "--restart")
    train(HEAD, "phases.1={train: head, image_size: 24}")
    table = hparams_tab(tmp_path)
    assert table.keys() == {"run/events", "run.old-1/events"}
    for name in ("run", "run.old-1"):
        row, headline = table[f"{name}/events"], summary(tmp_path / name)["headline"]
        assert row["final/log_loss"] == pytest.approx(headline["log_loss"])
        assert (row["model"], row["scored_on"]) == ("cifar_resnet8", headline["split"])
    assert table["run/events"]["phases.1.image_size"] == 24
    assert "phases.1.image_size" not in table["run.old-1/events"]


def test_a_hook_is_closed_once_the_results_are_written(tmp_path):
    class Plain(Hook):
        def close(self):
            closed.append((tmp_path / "summary.json").exists())

    closed = []
    train_and_evaluate(tiny_config(tmp_path, HEAD), [Plain()])
    assert closed == [True]


@pytest.mark.long
def test_the_manuals_mlflow_hook_logs_a_run_and_its_stop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # mlflow-skinny has no database
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    import mlflow

    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    exec(re.search(r"```python\n(import mlflow.*?)```", page, re.DOTALL)[1], example := {})
    config = load_config("demo", ["model_dir=runs/tracked", "data.source=drawn:100"])
    train_and_evaluate(config, [example["LogToMlflow"]()])

    run, client = tmp_path / "runs" / "tracked", mlflow.MlflowClient()
    (logged,) = client.search_runs(["0"])
    assert (logged.info.status, logged.info.run_name) == ("FINISHED", "runs/tracked")
    assert logged.data.params["phases.0.learning_rate"] == "0.005"
    assert logged.data.metrics["final_log_loss"] == summary(run)["headline"]["log_loss"]
    losses = client.get_metric_history(logged.info.run_id, "loss")
    assert [(m.step, m.value) for m in losses] == [(m["step"], m["loss"]) for m in metrics(run)]
    assert [file.path for file in client.list_artifacts(logged.info.run_id)] == ["report.html"]

    class Stop(Hook):
        def after_evaluation(self, evaluation, control):
            raise Stopped(signal.SIGINT)

    config = load_config(run / "config.yaml", ["phases.1={train: head, image_size: 16}"])
    with pytest.raises(Stopped):
        train_and_evaluate(config, [example["LogToMlflow"](), Stop()])
    stopped, _ = client.search_runs(["0"])
    assert (logged.data.tags["resumed"], stopped.data.tags["resumed"]) == ("False", "True")
    assert stopped.info.status == "FAILED"
