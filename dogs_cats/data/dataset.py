"""`input_fn`: records to batches, as a pure function of the records, the seed and the position."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from dogs_cats.base.parallel import core_count
from dogs_cats.config import Phase, Runtime
from dogs_cats.data import augmentation, device_resize
from dogs_cats.data.records import Split

# These two decide the order of examples, so they are not settings and never follow the machine.
_SHARDS_MIXED = 16
_SHUFFLE_WINDOW = 1024
_SHARD_ORDER, _WINDOW_ORDER, _AUGMENTATION = range(3)

_NUMBER = tf.io.FixedLenFeature((), tf.int64)
_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature((), tf.string),
    "image/filename": tf.io.FixedLenFeature((), tf.string),
    "image/height": _NUMBER,
    "image/width": _NUMBER,
}


def input_fn(
    mode: str, params: Mapping[str, Any], input_context: tf.distribute.InputContext | None = None
) -> tf.data.Dataset:
    """Batches of (features, labels), all of one shape.

    `params` holds `records`, `phase`, `runtime`, `seed` and the global `batch_size`; it may hold
    `position`, the examples to pass over, and `split`, which otherwise follows `mode`. With
    `resize_on_device`, bicubic training crops are left for `device_resize.resize` to finish.

    "train" never ends. "eval" and "infer" give every example once, in order, and pad the last
    batch: their features are `image`, `filename`, and a `mask` that is false for padding.
    """
    name = params.get("split") or {"train": "train", "eval": "validation", "infer": "test"}[mode]
    split: Split = params["records"].splits[name]
    phase: Phase = params["phase"]
    runtime: Runtime = params["runtime"]
    position, batch_size = params.get("position", 0), params["batch_size"]
    context = input_context or tf.distribute.InputContext()
    device_batch_size = context.get_per_replica_batch_size(batch_size)

    task = params["records"].task
    label_key, table = task.record_key, task.for_tensors(split.label_table)

    if mode == "train" and params.get("synthetic"):
        return _noise(device_batch_size, phase.training_size, tf.constant(table[:-1]))
    if mode == "train":
        stream = _shuffled(split, params["seed"], position, runtime)
    else:
        stream = _in_order(split, position, batch_size)
    stream = stream.enumerate(position)
    if context.num_input_pipelines > 1:  # each host keeps its slice of every batch
        share = batch_size // context.num_input_pipelines
        own = context.input_pipeline_id
        stream = stream.filter(lambda index, _: (index - position) % batch_size // share == own)

    def prepare(index: tf.Tensor, record: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        example = tf.io.parse_single_example(record, _FEATURES | {label_key: _NUMBER})
        label = tf.gather(table, example[label_key] % len(table))
        if mode == "train":
            draws = _uniform(5, params["seed"], _AUGMENTATION, index)
            return _training_features(example, phase, draws, params.get("resize_on_device")), label
        image, name = _centre_image(example, phase, phase.image_size), example["image/filename"]
        return {"image": image, "filename": name, "mask": index < len(split)}, label

    threads = runtime.num_preprocessing_threads or core_count()
    options = tf.data.Options()
    options.deterministic = True
    options.threading.private_threadpool_size = threads
    options.threading.max_intra_op_parallelism = 1
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    batches = stream.map(prepare, threads).batch(device_batch_size, drop_remainder=True)
    return batches.prefetch(2 * context.num_replicas_in_sync).with_options(options)


def _uniform(count: Any, seed: int, purpose: int, counter: tf.Tensor) -> tf.Tensor:
    key = tf.constant((3 * seed + purpose) % 2**63, tf.int64)
    return tf.random.stateless_uniform([count], tf.stack([key, counter]), alg="philox")


def _permuted(values: tf.Tensor, seed: int, purpose: int, counter: tf.Tensor) -> tf.data.Dataset:
    """Unlike `Dataset.shuffle`, this owes nothing to TensorFlow's global seed."""
    order = tf.argsort(_uniform(tf.size(values), seed, purpose, counter), stable=True)
    return tf.data.Dataset.from_tensor_slices(tf.gather(values, order))


def _shuffled(split: Split, seed: int, position: int, runtime: Runtime) -> tf.data.Dataset:
    def epoch_records(epoch: tf.Tensor) -> tf.data.Dataset:
        cycle = min(_SHARDS_MIXED, len(split.files))
        mixed = _permuted(tf.constant(split.files), seed, _SHARD_ORDER, epoch).interleave(
            tf.data.TFRecordDataset,
            cycle_length=cycle,
            num_parallel_calls=min(runtime.num_readers or tf.data.AUTOTUNE, cycle),
            deterministic=True,
        )
        windows = mixed.batch(_SHUFFLE_WINDOW).enumerate(epoch * len(split))
        return windows.flat_map(lambda n, window: _permuted(window, seed, _WINDOW_ORDER, n))

    first_epoch, offset = divmod(position, len(split))
    return tf.data.Dataset.range(first_epoch, 2**40).flat_map(epoch_records).skip(offset)


def _in_order(split: Split, position: int, batch_size: int) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(list(split.files))
    padding = records.take(1).repeat(-(len(split) - position) % batch_size)
    return records.skip(position).concatenate(padding)


def _size(example: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(example["image/height"], tf.int32), tf.cast(example["image/width"], tf.int32)


def _centre_image(example: dict[str, tf.Tensor], phase: Phase, size: int) -> tf.Tensor:
    return augmentation.centre_image(example["image/encoded"], size, phase.eval_crop_fraction)


def _training_features(
    example: dict[str, tf.Tensor], phase: Phase, draws: tf.Tensor, resize_on_device: bool | None
) -> dict[str, tf.Tensor]:
    mirrored = draws[4] < (0.5 if phase.flip else 0)
    if phase.min_crop_area is None:
        image = _centre_image(example, phase, phase.training_size)
    else:
        encoded, bicubic = example["image/encoded"], phase.interpolation == "bicubic"
        box = augmentation.random_box(*_size(example), phase.min_crop_area, draws)
        if bicubic and resize_on_device:
            return device_resize.on_canvas(encoded, box, phase.training_size) | {
                "mirrored": mirrored
            }
        crop = augmentation.crop if bicubic else augmentation.quick_crop
        image = crop(encoded, box, phase.training_size)
    return {"image": tf.cond(mirrored, lambda: tf.reverse(image, [1]), lambda: image)}


def _noise(batch_size: int, side: int, choices: tf.Tensor) -> tf.data.Dataset:
    shape = (batch_size, side, side, 3)
    images = tf.cast(tf.random.stateless_uniform(shape, (0, 0), 0, 256, tf.int32), tf.uint8)
    labels = tf.gather(choices, tf.range(batch_size) % choices.shape[0])
    return tf.data.Dataset.from_tensors(({"image": images}, labels)).repeat()
