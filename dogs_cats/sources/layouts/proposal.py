"""One pass of detection: what folders, names and tables propose, joined into a layout's rules."""

import itertools
from contextlib import suppress
from dataclasses import replace

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.data.names import class_name, image_id, is_number
from dogs_cats.sources import spelling, split_names
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.layouts import (
    columns,
    listing,
    path_labels,
    patterns,
    reading,
    split_folders,
    table_splits,
)
from dogs_cats.sources.layouts.offers import Offers
from dogs_cats.sources.layouts.path_labels import NO_LABELS, PathLabelling, held_out_rules
from dogs_cats.sources.layouts.questions import Questions
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.split_folders import SplitPart, TableHints
from dogs_cats.sources.layouts.survey import survey
from dogs_cats.sources.layouts.table_labels import TableLabels, about_cells
from dogs_cats.sources.layouts.table_splits import RuleKeys
from dogs_cats.sources.tables import template

_FEW_IMAGES = 10  # so few may be illustrations, or photos to try the model on


class Proposal:
    """One candidate layout. Where the source can be read in two ways, `asked` gives the answer."""

    def __init__(
        self, source: Source, ignore: tuple[str, ...], data: Data, asked: Questions
    ) -> None:
        self.source, self.data, self.asked = source, data, asked
        self.ignoring = [Rule(ignore=ignore)] if ignore else []
        self.found = survey(source)
        for key in ("label_column", "group_column"):
            if (wanted := getattr(data, key)) and not any(t.has(wanted) for t in self.found.tables):
                error = listing.missing_column(key, wanted, self.found.tables)
                raise UserError(" ".join([str(error), *self.found.unreadable.values()]))
        self.sample = template.find(source.others_not_ignored)
        sample = template.read(self.sample, data.encoding, ()) if self.sample else None
        self.tables = table_splits.one_fold_at_most(self.found.tables, asked)
        self.table_sets = columns.table_sets(self.tables, data, template.answer_headings(sample))
        self.in_tables = {name for table in self.found.tables for name in table.images}
        ids = set(map(image_id, sample["ids"].split("\n"))) if sample else set()
        labelled = {
            name for table_set in self.table_sets if table_set.titled for name in table_set.images
        }
        hints = TableHints(self.in_tables, labelled, ids)
        self.split_parts = split_parts = split_folders.split_parts(source.examples, hints, asked)
        training = split_parts.main_names if split_parts.main[0].split in ("train", None) else set()
        self.splits = table_splits.choices(self.tables, training, asked)

    def listing(self) -> ExampleTable:
        """Chooses between the labels in paths and those in tables, and reads the source so."""
        labellings, doubt = path_labels.labellings(self.split_parts, len(self.data.sources) > 1)
        labelling = self._confirmed_by_tables(labellings) if doubt or not labellings else None
        are_classes = labellings and not path_labels.are_batches(labellings[0].classes)
        likely = labelling or (labellings[0] if are_classes else NO_LABELS)
        tables = self._table_labels(likely)
        if any(table.images & tables.training for table in tables.choices):
            labelling = likely if tables.labels and tables.classes <= likely.classes else NO_LABELS
        elif doubt and not labelling:
            labelling = self.asked.ask(doubt, {each.title: each for each in labellings})
        elif labellings and not labelling and not are_classes:
            labelling = self._ask_about_batches(labellings[0])
        labelling = labelling or next(iter(labellings), None) or self._one_class()
        tables.name_numbers(self.found.sheets_without_images, self.source)
        listed = listing.of_layout(
            self._rules(labelling, tables) + self.ignoring, self.source, self.data
        )
        listed.warnings += tables.warnings
        return listed

    def _ask_about_batches(self, labelling: PathLabelling) -> PathLabelling:
        """Folders such as part_1 are in doubt as classes, if a table may hold the real labels."""
        if not (said := self._why_tables_give_no_labels()):
            return labelling
        folders = some(sorted(labelling.classes), 3)
        doubt = " ".join([*said, f"The folders {folders} may only be parts of the data."])
        return self.asked.ask(doubt, {labelling.title: labelling})

    def _one_class(self) -> PathLabelling:
        """A lone folder that is none of `data.classes` only wraps the images."""
        labelling = path_labels.one_class(self.split_parts, self.source)
        is_listed = spelling.is_among(spelling.in_settings(self.data), self.data)
        last = len(self.data.classes or ())
        is_other = any(
            not is_listed(name) and not (is_number(name) and int(name) <= last)
            for name in labelling.classes
        )
        return NO_LABELS if self.data.classes and is_other else labelling

    def _labels(self, rules: list[Rule]) -> dict[str, str]:
        return reading.facts_of(rules, self.source, self.data).labels

    def _confirmed_by_tables(self, labellings: list[PathLabelling]) -> PathLabelling | None:
        """The labelling by paths that a table's column of labels agrees with, if there is one.

        With no `labellings`, a list's label numbers may confirm names such as Maine_Coon_2.jpg.
        """
        label_columns = [column for table_set in self.table_sets for column in table_set.titled]
        if not labellings:
            lists = (f.titled or f.columns for f in self.table_sets if not f.tables[0].sheet.is_csv)
            label_columns = [column for own in lists for column in own if column.is_numeric]
        if not label_columns:
            return None
        for labelling in labellings or path_labels.loose_labellings(self.split_parts):
            labels = self._labels(list(map(labelling.rule, self.split_parts.main)))
            agrees = any(columns.sort_alike(column.labels, labels) for column in label_columns)
            if agrees and not labelling.first_rules:
                return labelling
        return None

    def _table_labels(self, labelling: PathLabelling) -> TableLabels:
        splits = {n: own.get("split") for t, own in reversed(self.splits.items()) for n in t.images}
        splits |= {name: part.split for part in self.split_parts.held_out for name in part.names}
        training = {
            name for name in self.split_parts.main_names if splits.get(name) in ("train", None)
        }
        tests = {name for name, split in splits.items() if split == "test"}
        by_path = {}
        if self.table_sets and labelling.classes:
            held_out = (
                held_out_rules(part, labelling, labelling.classes, self.data)
                for part in self.split_parts.held_out
            )
            by_path = self._labels(
                [*itertools.chain(*held_out), *map(labelling.rule, self.split_parts.main)]
            )
        tables = TableLabels(by_path, training, tests, self.data, self.asked)
        tables.choose(self.table_sets)
        return tables

    def _table_rules(self, tables: TableLabels) -> list[Rule]:
        group, found = self.data.group_column, []
        grouping = {t: {"group_column": group} for t in self.tables if group and t.has(group)}
        for table in self.splits | tables.choices | grouping:
            keys: RuleKeys = {"table": self.source.pattern_for(table.sheet.path)}
            keys |= {"sheet": table.sheet.title, "file_pattern": table.file_pattern}
            keys |= tables.choices.get(table, {}) | grouping.get(table, {})
            if "label" in keys:
                keys["label"] = table.sheet.title
            is_misnamed = table.split not in (None, "train") and table.images & tables.training
            keys |= self.splits.get(table, {"split": "train"} if is_misnamed else {})
            found.append(Rule.model_validate(keys))
        return found

    def _rules(self, labelling: PathLabelling, tables: TableLabels) -> list[Rule]:
        """The layout's rules, by precedence: held-out folders, tables, then the training images."""
        by_tables, by_paths = (
            self._table_rules(tables),
            list(map(labelling.rule, self.split_parts.main)),
        )
        if (
            not by_tables
            and not labelling.name_pattern
            and (doubt := path_labels.doubt_about_one_training_class(self.split_parts))
        ):
            every = [Rule(files="**/{label}/*", split="train")]
            return self.asked.ask(doubt, {"All as training images": every})
        self._check_splits(labelling, by_tables)
        if by_tables and not self.split_parts.main[0].split:
            is_more = labelling.classes or len(by_tables) > 1  # than a table called train.csv lists
            if is_more and not self.splits and any(table.split for table in self.tables):
                by_paths = [by_paths[0].model_copy(update={"split": "train"})]
            elif labelling is NO_LABELS and tables.choices:
                by_paths = []
        labels = self._labels(by_tables + by_paths) if tables.choices else {}
        classes = frozenset(labels[n] for n in tables.training & labels.keys()) or labelling.classes
        first, last = (
            [*self._outside_splits(labelling, classes, by_tables), *labelling.first_rules],
            list[Rule](),
        )
        for part in self.split_parts.held_out:
            own = held_out_rules(part, labelling, classes, self.data)
            if any(not table.images.isdisjoint(part.names) for table in tables.choices):
                own, last = [NO_LABELS.rule(part)], last + own
            first += own
        rules = first + by_tables + last + by_paths
        if not self.split_parts.held_out and not self.splits and len(classes) > 1:
            rules = self._other_splits(rules) + rules
        return [rule for n, rule in enumerate(rules) if rule not in rules[:n]]

    def _check_splits(self, labelling: PathLabelling, by_tables: list[Rule]) -> None:
        """Raises UserError where the folders of the splits may not be what they seem."""
        parents = {part.folder[:-1] for part in self.split_parts.main}
        names = {parent[-1] for parent in parents if parent}
        are_parts = path_labels.are_batches(names) and "fold" not in "".join(names).lower()
        is_meant = (
            are_parts or labelling.is_above or labelling is NO_LABELS or len(self.data.sources) > 1
        )
        if len(parents) > 1 and not is_meant:
            raise UserError(
                f"There are several training folders, in {some(sorted(names))}. Give one of those "
                "as the source, or list several to join them."
            )
        rules = [rule for rule in by_tables if rule.split_column]
        splits = reading.facts_of(rules, self.source, self.data).splits
        for part in self.split_parts.held_out:
            if odd := [name for name in part.names if splits.get(name, part.split) != part.split]:
                raise UserError(f"{rules[0].table} puts {odd[0]} in another split than its folder.")

    def _outside_splits(
        self, labelling: PathLabelling, classes: frozenset[str], by_tables: list[Rule]
    ) -> list[Rule]:
        """Asks about each folder beside the splits whose images could be examples."""
        found = []
        for name, tree in split_folders.subfolders(self.split_parts.outside).items():
            part = SplitPart((name,), "test", tree)
            if any(r.split_column for r in by_tables) and self.in_tables.issuperset(part.names):
                continue
            options = {f"Without {name}/": [Rule(ignore=(f"{patterns.literal(name)}/**",))]}
            for split in ("test", "validation", "train"):
                own = held_out_rules(replace(part, split=split), labelling, classes, self.data)
                options[f"{name}/ as {split} images"] = own
            has_classes = any(class_name(each) in classes for folder in tree for each in folder)
            is_much = len(part.names) > _FEW_IMAGES and (own[0].says_label or len(tree) > 1)
            if has_classes or is_much or not self.in_tables.isdisjoint(part.names):
                doubt = f"{name}/ is outside the folders of the splits, yet may hold examples."
                found += self.asked.ask(doubt, options)
        return found

    def _other_splits(self, rules: list[Rule]) -> list[Rule]:
        """Where no folder or table gives splits, the file names or the sample submission may."""
        files = [name.rpartition("/")[2] for name in self.split_parts.main_names]
        if all(map(split_names.of_name, files)):
            named = set(map(split_names.of_name, self.split_parts.main_names))
            if "train" in named and named & {"validation", "test"}:
                options = {"Splits from the file names": [Rule(files="{split}")], "No splits": []}
                return self.asked.ask("The file names seem to give splits.", options)
        table = self.sample and self.source.table(self.source.sheets(self.sample)[0])
        if not table or any(len(names) > 1 for names in table.matches):
            return []
        if not table.images.isdisjoint(self._labels(rules)):
            return []
        return [Rule(table=self.source.pattern_for(table.sheet.path), split="test")]

    def _why_tables_give_no_labels(self) -> list[str]:
        """Why the tables that say something of the training images give no labels."""
        said = []
        for table_set in self.table_sets[:3]:
            if obscure := table_set.with_labels_inside_cells([]):
                said.append(about_cells(table_set, obscure[0]))
            elif table_set.columns and not table_set.images.isdisjoint(self.split_parts.main_names):
                said.append(
                    f"{table_set.name} has no column that looks like labels. Name one with "
                    "data.label_column."
                )
        return said

    def label_advice(self, listed: ExampleTable) -> str:
        """What the source holds that might give the labels, if `listed` lacks them."""
        labels = {example.label for example in listed.examples if example.split != "test"}
        if None not in labels and len(labels) != 1:
            return ""
        if any("label_column" in rule for rule in listed.layout):
            return listed.reading[0]
        said = self._why_tables_give_no_labels() or [
            f"{t.name} names images, but gives no labels." for t in self.tables[:3]
        ]
        said.append(
            self.source.mismatch(
                sorted(self.found.sheets_without_images, key=lambda s: -len(s.rows))
            )
        )
        offers = Offers(self.data)
        no_tables = TableLabels({}, set(), set(), self.data, self.asked)
        for labelling in path_labels.labellings_to_offer(self.split_parts):
            with suppress(UserError):
                rules = self._rules(labelling, no_tables) + self.ignoring
                offers.try_out(labelling.title, listing.of_layout(rules, self.source, self.data))
        listed.has_offers = bool(offers.working)
        return "\n".join(filter(None, said + offers.lines()))
