from contextlib import contextmanager

from helpers import HEAD, tiny_config

from dogs_cats import train_and_evaluate
from dogs_cats.base import messages


class Recorder:
    def __init__(self):
        self.messages, self.done = [], {}

    def message(self, kind, text):
        self.messages.append((kind, text))

    @contextmanager
    def task(self, title, total, unit, done):
        counts = []
        yield counts.append
        self.done[title] = (done + sum(counts), total)


def test_a_listener_hears_a_whole_run_and_the_terminal_nothing(tmp_path, cache, capfd):
    with messages.listening(heard := Recorder()):
        summary = train_and_evaluate(tiny_config(tmp_path, HEAD))
    assert capfd.readouterr() == ("", "")
    assert ("heading", "Phase 1 of 1: train head, at 16 px") in heard.messages
    assert heard.done["Features of train images (cifar_resnet8, 16 px)"] == (64, 64)
    warned = any(kind == "warning" and "class prior" in text for kind, text in heard.messages)
    assert summary["beats_prior"] is not warned
    messages.warn("after")
    assert capfd.readouterr().err == "Warning: after\n"
