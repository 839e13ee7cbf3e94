import doctest
import inspect
import json
import re
import shlex
import shutil

import numpy as np
import pytest
from helpers import HEAD, ROOT, cartoon, encoded, write_tree
from PIL import Image

import dogs_cats
from dogs_cats.config import Phase
from dogs_cats.config.flat import flatten
from dogs_cats.config.loading import presets, settings
from scripts.write_command_reference import reference

PAGES = {
    path.name: path.read_text("utf-8")
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
}


def blocks(language, *names):
    return [
        code
        for name in names or PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", PAGES[name], re.DOTALL)
    ]


def shown(default):
    return json.dumps(default, default=lambda model: model.name).replace('"', "")


def test_the_reference_has_every_setting_with_its_default_and_description_and_every_preset():
    chosen, wanted = [f"phases.N.{key}" for key in Phase.CHOSEN], []
    for key, field in settings():
        mark = "*" if key in chosen else ""
        description = " ".join(field.description.split())
        wanted.append(f"| `{key}` | `{shown(field.default)}`{mark} | {description} |")
    rows = [line for line in PAGES["configuration.md"].splitlines() if line.startswith("| `")]
    assert rows[len(presets()) :] == wanted
    assert {row.split("`")[1] for row in rows[: len(presets())]} == set(presets())


def test_the_reference_says_how_auto_differs_from_the_defaults():
    auto, plain = (flatten(dogs_cats.load_config(name).as_dict()) for name in ("auto", None))
    differing = {key for key in plain if auto[key] != plain[key]} - {"model_dir", "data.source"}
    listed = re.findall(r"^- `(.*?)` is `(.*?)`, and not `(.*?)`", PAGES["configuration.md"], re.M)
    assert {key for key, _, _ in listed} == differing
    for key, in_auto, default in listed:
        assert (
            flatten(dogs_cats.load_config(None, [f"{key}={in_auto}"]).as_dict())[key] == auto[key]
        )
        assert (
            dogs_cats.load_config(None, [f"{key}={default}"]).as_dict()
            == dogs_cats.Config().as_dict()
        )


def test_the_command_reference_is_up_to_date():
    assert PAGES["commands.md"] == reference(), "Run python scripts/write_command_reference.py"


def test_every_public_name_is_listed():
    for name in dogs_cats.__all__:
        assert getattr(dogs_cats, name).__name__ == name
        assert f"`{name}" in PAGES["python.md"]


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for name, anchor in links:
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken, "\n".join(broken)


def test_code_names_only_pages_that_exist():
    folders = ("dogs_cats", "configs", "notebooks", "scripts", "benchmarks")
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            for name in re.findall(r"docs/([\w-]+\.md)", path.read_text("utf-8")):
                assert name in PAGES, (path, name)


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_are_valid_configs(text, tmp_path):
    assert (
        dogs_cats.load_config(write_tree(tmp_path, {"c.yaml": text}) / "c.yaml")
        != dogs_cats.Config()
    )


@pytest.fixture
def with_demo_run_and_photos(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "runs/demo")
    write_tree(
        tmp_path,
        {f"photos/{name}/0.jpg": encoded(cartoon(name == "dog", 0)) for name in ("cat", "dog")},
    )


@pytest.mark.usefixtures("with_demo_run_and_photos")
def test_public_functions_describe_each_argument_and_their_examples_run():
    public = {name: getattr(dogs_cats, name) for name in dogs_cats.__all__}
    methods = [f for name, f in vars(dogs_cats.TrainedRun).items() if not name.startswith("_")]
    for function in filter(inspect.isfunction, [*public.values(), *methods]):
        text = inspect.getdoc(function)
        for argument in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"{argument}: " in text, (function, argument)
        example = doctest.DocTestParser().get_doctest(
            text, dict(public), function.__name__, None, 0
        )
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed, function


@pytest.mark.usefixtures("with_demo_run_and_photos")
def test_command_and_python_examples_run(command):
    pages = (
        "configuration.md",
        "data.md",
        "prediction.md",
        "python.md",
        "deploying.md",
        "machines.md",
    )
    for line in "".join(blocks("sh", *pages)).splitlines():
        result = command(*shlex.split(line)[1:])
        assert result.status == 0, (line, result.err)
    for code in blocks("python", *pages):
        if "import mlflow" not in code:  # that has its own test
            exec(code, {})


@pytest.mark.parametrize("shown_in_photos", ["area", "finish"])
def test_the_guide_credits_photos_only_for_what_the_columns_lack(
    shown_in_photos, train, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    chance, files, table = np.random.default_rng(0), {}, "file,price,house,area,age\n"
    for house in range(50):
        facts = dict(zip(("area", "age", "finish"), chance.random(3), strict=True))
        price = (
            300_000 + 200_000 * facts["area"] - 50_000 * facts["age"] + 150_000 * facts["finish"]
        )
        for side in ("front", "back"):
            file = f"photos/{house}_{side}.png"
            pixels = chance.integers(0, 60, (24, 24, 3)) + int(190 * facts[shown_in_photos])
            files[file] = encoded(Image.fromarray(pixels.astype(np.uint8)), "png")
            table += f"{file},{price:.0f},h{house},{facts['area']},{facts['age']}\n"
    write_tree(tmp_path, files | {"houses.csv": table})
    (line,) = (each for each in blocks("text", "guides.md") if "houses.csv" in each)
    source, *words = shlex.split(line)[2:]
    assert train(f"data.source={source}", *words, HEAD, "model_dir=runs/houses").status == 0
    (code,) = (each for each in blocks("python", "guides.md") if "held_out.csv" in each)
    exec(code, found := {})
    assert len(found["rows"]) == 100 and len(found["alone"]) == 50
    assert (found["low"] > 0) == (shown_in_photos == "finish")


@pytest.mark.long
def test_the_tutorial_runs(command, tmp_path, monkeypatch):
    """With the labels file that its `label` step would write. That and `serve` have their own tests."""
    monkeypatch.chdir(tmp_path)
    # With 40 labels or fewer, `auto` would download SigLIP.
    files = {f"waste/{('glass', 'metal')[n % 2]}/{n}.jpg": cartoon(n % 2, n) for n in range(44)}
    files |= {"new/0.jpg": cartoon(True, 99), "more_waste/glass/0.jpg": cartoon(False, 98)}
    write_tree(tmp_path, {name: encoded(image) for name, image in files.items()})
    write_tree(tmp_path, {"waste-labels.csv": "file,label,decision\nglass/0.jpg,glass,reviewed\n"})
    for line in "".join(blocks("sh", "tutorial.md")).splitlines():
        program, *words = shlex.split(line)
        if program == "dogs-cats":
            result = command(*words, *["--help"] * (words[0] in ("label", "serve")))
            assert result.status == 0, (line, result.err)
    assert [path.name for path in tmp_path.glob("sorted/*/*")] == ["0.jpg"]


@pytest.mark.long
def test_each_wrong_score_is_too_good_and_each_right_one_is_chance(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks("python", "scores.md"))
    exec(code, {})
    printed = re.findall(r"^(\d+)%$", capsys.readouterr().out, re.MULTILINE)
    claims = re.findall(r"# (wrong|right): (\d+)%", code)
    assert len(claims) >= 10
    for (verdict, claimed), found in zip(claims, map(int, printed), strict=True):
        assert abs(found - int(claimed)) <= 10  # other CPUs round differently
        assert found > 62 if verdict == "wrong" else found <= 62
