"""What people write with TensorFlow and Keras alone."""

import sys
import tempfile
import time
from typing import Any

import tensorflow as tf

from benchmarks.timing import STEP_BATCH_SIZE, answer, images_per_second, run_named, step_on_request


def _batch() -> tuple[tf.Tensor, tf.Tensor]:
    return tf.random.normal((STEP_BATCH_SIZE, 224, 224, 3)), tf.range(STEP_BATCH_SIZE) % 2


def official_step() -> None:
    """tf-models-official's ResNet-50."""
    import tf_keras
    from official.vision.modeling import backbones, classification_model

    model = classification_model.ClassificationModel(backbones.ResNet(50), 2)
    optimizer, (images, labels) = tf_keras.optimizers.legacy.Adam(1e-4), _batch()

    @tf.function
    def one() -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.minimize(loss, model.trainable_variables, tape=tape)
        return loss

    step_on_request(lambda: float(one()))


def estimator_step() -> None:
    """Keras's ResNet50 (v1, which has 6% less arithmetic than v1.5) under tf.estimator."""

    def model_fn(features: Any, labels: Any, mode: str) -> Any:
        model = tf.keras.applications.ResNet50(weights=None, classes=2, classifier_activation=None)
        loss = tf.compat.v1.losses.sparse_softmax_cross_entropy(
            labels, model(features, training=True)
        )
        descend = tf.compat.v1.train.AdamOptimizer(1e-4).minimize(
            loss, tf.compat.v1.train.get_global_step()
        )
        train_op = tf.group(descend, model.get_updates_for(features))
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    class Clock(tf.compat.v1.train.SessionRunHook):
        def before_run(self, context: Any) -> None:
            if not sys.stdin.readline():
                sys.exit()
            self.started = time.perf_counter()

        def after_run(self, context: Any, values: Any) -> None:
            answer(time.perf_counter() - self.started)

    with tempfile.TemporaryDirectory() as folder:
        config = tf.estimator.RunConfig(folder, save_checkpoints_secs=None, save_summary_steps=None)
        tf.estimator.Estimator(model_fn, config=config).train(
            lambda: tf.data.Dataset.from_tensors(_batch()).repeat(), [Clock()]
        )


def input_only(folder: str) -> float:
    import keras

    crop, flip = keras.layers.RandomCrop(224, 224), keras.layers.RandomFlip("horizontal")
    dataset = keras.utils.image_dataset_from_directory(
        folder, labels=None, batch_size=64, image_size=(256, 256)
    )
    dataset = dataset.repeat().map(lambda images: flip(crop(images)), tf.data.AUTOTUNE)
    batches = iter(dataset.prefetch(tf.data.AUTOTUNE))
    return images_per_second(lambda: next(batches), 64)


run_named(globals())
