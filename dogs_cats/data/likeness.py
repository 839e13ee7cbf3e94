"""Telling "the same photo" (saved again, resized, in another format) from "a photo much like it".

Two scans, or two inspection photos of one kind of part, can differ less than a holiday photo and
its copy do. So a copy must be near its original, and also far nearer than other photos are.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dogs_cats.data.images import THUMBNAIL_SIDE

# A signature is the mean colours of a 3 by 3 grid, and then the pattern: the 15 by 15 lowest
# frequencies of the grey image's cosine transform. It is stored, so its form cannot change.
_GRID, _FREQUENCIES = 3, 15
_COLOUR_BYTES = 3 * _GRID**2
SIGNATURE_BYTES = _COLOUR_BYTES + _FREQUENCIES**2
# Strong frequencies are stored more coarsely than weak ones, because resizing changes them more.
# For weak ones, a step is a third of a grey level.
_KNEE, _STEPS = 8, 24

_MAX_COLOUR_DIFFERENCE = 6  # mean, of 255
# Copies:
_MAX_DIFFERENCE = 5  # a deviation, in steps
_MAX_SHARE_OF_PATTERN = 0.4  # so that blank images match nothing
_SPOT_FACTOR, _SPOT_STEPS = 3, 3  # copying spreads its changes, where a flaw is at one spot
_GAP = 0.6  # a copy is at most this share as far as the nearest other photo
# Look-alikes:
_MIN_CORRELATION = 0.99
_MIN_CONTRAST, _MAX_GREY_DIFFERENCE = 5, 7.5  # deviations, of 255
# Tints are a colour's shares of red, green and blue:
_GREY_TINT, _MAX_TINT_DIFFERENCE = 0.01, 0.03
# The search:
_NEIGHBOURS, _SEARCHES, _COMPARED_AT_ONCE = 6, 3, 1200


def _cosines(side: int) -> np.ndarray:
    """The cosine transform, [frequencies, side], scaled as for an image of 15 by 15 pixels."""
    waves = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * (np.arange(side) + 0.5) / side)
    waves[1:] *= 2**0.5
    return (waves * _FREQUENCIES**0.5 / side).astype(np.float32)


_FROM_THUMBNAIL, _TO_PIXELS = _cosines(THUMBNAIL_SIDE), _cosines(_FREQUENCIES)
_GRID_MEANS = np.repeat(np.eye(_GRID, dtype=np.float32), THUMBNAIL_SIDE // _GRID, axis=1)
_GRID_MEANS /= THUMBNAIL_SIDE // _GRID
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG keeps this mix of colours best
_BLUR = np.sinc(np.arange(_FREQUENCIES, dtype=np.float32) / 24) ** 2  # as at 12 by 12 pixels


def signature(thumbnail: bytes) -> bytes:
    """What is kept of an image to know its copies by."""
    pixels = np.frombuffer(thumbnail, np.uint8).reshape(THUMBNAIL_SIDE, -1).astype(np.float32)
    colours = _GRID_MEANS @ (_GRID_MEANS @ pixels).reshape(_GRID, -1, 3)
    grey = (pixels.reshape(-1, 3) @ _LUMA).reshape(THUMBNAIL_SIDE, -1)
    frequencies = _FROM_THUMBNAIL @ grey @ _FROM_THUMBNAIL.T
    frequencies[0, 0] = 0  # the brightness, which the colours hold
    pattern = np.rint(np.arcsinh(frequencies / _KNEE) * _STEPS).clip(-127, 127)
    return np.rint(colours).astype(np.uint8).tobytes() + pattern.astype(np.int8).tobytes()


def are_copies(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each of the `new` signatures, whether it is the same photo as one of `known`.

    Both are uint8 [images, SIGNATURE_BYTES]. A signature of zeros matches nothing.
    """
    found = np.zeros(len(new), bool)
    if len(new) and len(known):
        known = known[np.unique(_whole(known), return_index=True)[1]]  # repeats are not a crowd
        rows, others, stands_out = _nearest(new, known)
        rows, others = rows[stands_out], others[stands_out]
        found[rows[_are_close(new[rows], known[others])]] = True
    return found


def links(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows, [pairs, 2], that link all copies; and pairs that link all look-alikes."""
    _, firsts, inverse = np.unique(_whole(signatures), return_index=True, return_inverse=True)
    rows, others, stands_out = _nearest(signatures[firsts], signatures[firsts])
    pairs = np.column_stack([firsts[rows], firsts[others]])
    repeats = np.column_stack([np.arange(len(signatures)), firsts[inverse]])

    def passing(test: Callable[..., np.ndarray], candidates: np.ndarray) -> np.ndarray:
        candidates = np.concatenate([candidates, repeats])
        parts = np.array_split(candidates[candidates[:, 0] != candidates[:, 1]], 64)  # for memory
        parts = [part[_have_same_colours(*signatures[part.T])] for part in parts]
        return np.concatenate([part[test(*signatures[part.T])] for part in parts])

    return passing(_are_close, pairs[stands_out]), passing(_look_alike, pairs)


def look_alikes(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[pairs, 2]: a row of `new`, and one of the few nearest rows of `known` that looks like it."""
    if not len(new) or not len(known):
        return np.zeros((0, 2), int)
    found = []
    for part in np.array_split(np.column_stack(_nearest(new, known)[:2]), 64):  # for memory
        same = part[_have_same_colours(new[part[:, 0]], known[part[:, 1]])]
        found.append(same[_look_alike(new[same[:, 0]], known[same[:, 1]])])
    return np.concatenate(found)


def unoriented(signatures: np.ndarray) -> np.ndarray:
    """For each, a vector that a mirror or a quarter turn leaves alone, and brightening nearly so.

    A mirror only changes the signs of frequencies, and a quarter turn also swaps their axes.
    """
    strengths = np.abs(_patterns(signatures)).reshape(-1, _FREQUENCIES, _FREQUENCIES)
    across, down = np.triu_indices(_FREQUENCIES)
    one, other = strengths[:, across, down], strengths[:, down, across]
    both = np.hstack([np.maximum(one, other), np.minimum(one, other)])[:, 1:]
    both -= both.mean(axis=1, keepdims=True)
    return both / np.linalg.norm(both, axis=1, keepdims=True).clip(1e-6)


def are_recoloured(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Row by row, whether most parts of each have a tint that the other has nowhere.

    Turning, cropping and brightening do not do that. A grey image may be a copy of any.
    """
    colours = np.stack([one, other])[..., :_COLOUR_BYTES].reshape(2, len(one), _GRID**2, 3)
    colours = colours.astype(np.float32) + 16  # or noise would give dark parts a tint
    tints = colours / colours.sum(axis=3, keepdims=True)
    is_grey = (np.abs(tints - 1 / 3).max(axis=(2, 3)) < _GREY_TINT).any(axis=0)
    apart = np.linalg.norm(tints[0][:, :, None] - tints[1][:, None], axis=3)
    nearest = np.minimum(*(np.median(apart.min(axis=axis), axis=1) for axis in (1, 2)))
    return (nearest > _MAX_TINT_DIFFERENCE) & ~is_grey


def _whole(signatures: np.ndarray) -> np.ndarray:
    """Each signature as one value, which NumPy sorts much faster than a row."""
    return np.ascontiguousarray(signatures).view(f"V{SIGNATURE_BYTES}")[:, 0]


def _patterns(signatures: np.ndarray) -> np.ndarray:
    return signatures[:, _COLOUR_BYTES:].view(np.int8).astype(np.float32)


def _have_same_colours(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    difference = one[:, :_COLOUR_BYTES].astype(np.int16) - other[:, :_COLOUR_BYTES]
    return np.abs(difference).mean(axis=1) < _MAX_COLOUR_DIFFERENCE


def _are_close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Row by row, whether they differ no more than copies do, overall and at any one spot."""
    difference = _patterns(one) - _patterns(other)
    limit = np.minimum(_MAX_DIFFERENCE, _MAX_SHARE_OF_PATTERN * _patterns(one).std(axis=1))
    spots = _TO_PIXELS.T @ difference.reshape(-1, _FREQUENCIES, _FREQUENCIES) @ _TO_PIXELS
    overall = difference.std(axis=1)
    is_spread = np.abs(spots).max(axis=(1, 2)) < _SPOT_FACTOR * overall + _SPOT_STEPS
    return (overall < limit) & is_spread & _have_same_colours(one, other)


def _look_alike(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Row by row, whether they show the same at a glance, as the frames of a video do."""
    blur = np.outer(_BLUR, _BLUR).ravel() * _KNEE / _FREQUENCIES
    ours, theirs = (np.sinh(_patterns(each) / _STEPS) * blur for each in (one, other))
    contrasts = np.linalg.norm([ours, theirs], axis=2)
    correlated = (ours * theirs).sum(axis=1) > _MIN_CORRELATION * contrasts.prod(axis=0)
    is_near = np.linalg.norm(ours - theirs, axis=1) < _MAX_GREY_DIFFERENCE
    return correlated & is_near & (contrasts.min(axis=0) > _MIN_CONTRAST)


def _nearest(new: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `new`, a near row of `known` for each, and whether that neighbour stands out.

    A neighbour stands out if it lies before a wide gap in the distances to the few nearest.
    """
    both, random = np.concatenate([new, known]), np.random.default_rng(0)
    patterns = both[:, _COLOUR_BYTES:].view(np.int8)
    others = np.zeros((len(new), _SEARCHES, _NEIGHBOURS), int)
    squares = np.full(others.shape, np.inf, np.float32)  # of the distances
    for search in range(_SEARCHES if len(both) > _COMPARED_AT_ONCE else 1):
        for part in _neighbourhoods(patterns, np.arange(len(both)), random):
            rows, near = part[part < len(new)], part[part >= len(new)]
            ours, theirs = patterns[rows].astype(np.float32), patterns[near].astype(np.float32)
            table = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
            for rank in range(min(_NEIGHBOURS, len(near))):
                best = np.arange(len(rows)), table.argmin(axis=1)
                others[rows, search, rank] = near[best[1]] - len(new)
                squares[rows, search, rank], table[best] = table[best], np.inf
    horizon = squares[:, :, -1].min(axis=1, keepdims=True).clip(1, 1e9)  # finite, if few are known
    ranked = np.sort(np.minimum(squares.reshape(len(new), -1), horizon), axis=1)
    # Where the neighbours beyond are not equally far, as in a time lapse, gaps come by chance.
    evenness = np.maximum(ranked[:, 1:] / horizon, 0.25)
    is_gap = ranked[:, :-1] < _GAP**2 * evenness * ranked[:, 1:]
    before_gap = squares <= np.where(is_gap, ranked[:, :-1], -1).max(axis=1)[:, None, None]
    found = np.isfinite(squares)
    return np.nonzero(found)[0], others[found], before_gap[found]


def _neighbourhoods(
    patterns: np.ndarray, rows: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """`rows`, halved again and again so that near patterns mostly stay together."""
    if len(rows) <= _COMPARED_AT_ONCE:
        yield rows
        return
    one, other = patterns[random.choice(rows, 2, replace=False)].astype(np.float32)
    order = np.argpartition(patterns[rows].astype(np.float32) @ (one - other), len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _neighbourhoods(patterns, half, random)
