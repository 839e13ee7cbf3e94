"""A finished run's evidence and doubts, from its summary and its held-out predictions."""

from dataclasses import replace

from dogs_cats import tasks
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation import evidence, shortcuts
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import SavedEvidence, Summary
from dogs_cats.runs import remembering
from dogs_cats.runs.folder import RunFolder


def doubts(run: RunFolder) -> tuple[str, ...]:
    """All that whoever uses the run's answers should know. It reads only the summary."""
    try:
        summary = run.read_summary()
    except UserError as error:
        return (_without_summary(error),)
    of_headline = (summary.get("headline") or {}).get("doubts", ())
    return tuple(dict.fromkeys([*of_headline, *_against_promises(summary)]))


def of_run(run: RunFolder, by_photo: bool = False) -> Evidence:
    """With `by_photo`, a run that answers for groups gives their held-out photos, not yet pooled."""
    own = HeldOut.load(run.held_out)
    own = replace(own, pooled=None) if by_photo else own
    validation, crossed = remembering.of_run(run).fair_parts(own)
    test = HeldOut.load_test(run.held_out)
    try:
        summary = run.read_summary()
    except UserError as error:
        return Evidence(HeldOut.joined([validation, crossed]), (_without_summary(error),))
    saved = summary.get("evidence") or _inferred(summary, validation, crossed)
    found = evidence.gathered(
        validation, crossed, test, saved["validation_only"], saved["own_validation"]
    )
    held_out = replace(
        found.held_out, doubts=tuple(dict.fromkeys([*found.doubts, *saved["doubts"]]))
    )
    against = [*held_out.doubts, *_against_promises(summary)]
    if not test:
        against += unchecked_test(run, held_out)
    return replace(found, held_out=held_out, doubts=tuple(dict.fromkeys(against)))


def unchecked_test(run: RunFolder, held_out: HeldOut) -> list[str]:
    """For when test predictions are not at hand: a doubt, if the test score is clearly lower."""
    try:
        summary = run.read_summary()
    except UserError:
        return []
    lead, task = summary.get("headline") or {}, tasks.restored(summary["classes"], summary)
    ends = lead.get("intervals", {}).get("accuracy")
    if lead.get("split") != "test" or not ends or not held_out:
        return []
    if task.are_right(task.decide(held_out.probabilities), held_out.labels).mean() <= ends[1]:
        return []
    return [
        f"{run} scores only {lead['accuracy']:.1%} on its test images, and their predictions are "
        "not at hand to check a promise on. Use one run alone, trained anew with --restart."
    ]


def _without_summary(error: UserError) -> str:
    return f"It is not known how far this run can be trusted. {error}"


def _against_promises(summary: Summary) -> list[str]:
    """A doubt about the test images alone is not among these, as no threshold is set on them."""
    if why := summary.get("no_headline"):
        return [f"The run has no score. {why}"]
    lead, saved = summary.get("headline") or {}, summary.get("evidence")
    return [
        *([] if summary.get("beats_prior", True) else [evidence.GUESSING]),
        *([] if lead.get("split") == "test" else lead.get("doubts", ())),
        *(saved["doubts"] if saved else ()),
    ]


def _inferred(summary: Summary, validation: HeldOut, crossed: HeldOut) -> SavedEvidence:
    """For a summary of an earlier release, which has no `evidence`.

    Its headline is on the validation or test images only if the source had its own such split.
    """
    task = tasks.restored(summary["classes"], summary)
    is_own = (summary.get("headline") or {}).get("split") in ("validation", "test")
    alone = is_own and evidence.overrules(task, validation, crossed)
    held_out = evidence.gathered(validation, crossed, None, alone, is_own).held_out
    found = shortcuts.doubts(task, held_out) if held_out else []
    return {"own_validation": is_own, "validation_only": alone, "doubts": found}
