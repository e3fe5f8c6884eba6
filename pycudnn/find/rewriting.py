"""Which rewrites of a convolution are worth offering, and in what order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pycudnn.arrays.dtypes import HALVES
from pycudnn.arrays.layouts import CHANNELS_FIRST, CHANNELS_LAST
from pycudnn.backends.base import Candidate
from pycudnn.errors import NoAlgorithmError
from pycudnn.problems import ConvProblem, Limits, Problem
from pycudnn.rewrites import Rewrite, rewrite
from pycudnn.rewrites.splitting import ever_finer
from pycudnn.runtime.device import Target

Offer = Callable[[Problem, Limits], Iterator[Candidate]]
Recipe = tuple[str, ...]  # rewrites to compose; those that do not apply are left out

# Fast engines address their tensors with 32 bits.
_LARGEST = 2**31 - 1
_PROMISING = 12
_ENGINES = 4  # promising ones for one recipe, at most
_LOOKED_AT = 12  # of an inner problem's ranking, unless the search is exhaustive
_ATTEMPTS = 8  # ever finer splits that are tried for the sake of the best engines
_FEW = 4  # channels or filters that leave most of a tensor core idle
_NARROW = 32  # and those that leave half of its tile so
_VECTOR = 8
_MOST_STACKED = 128


def candidates(
    problem: ConvProblem, device: Target, limits: Limits, offer: Offer, exhaustive: bool
) -> Iterator[Candidate]:
    """Rewritten candidates within `limits.workspace`, the most promising recipe first.

    `offer` yields the admitted candidates of an inner problem, best guess first, whatever their
    workspace.
    """
    tensor_cores = device.kind != "cpu" and (
        problem.dtype in HALVES or (problem.dtype == "float32" and limits.allow_tf32)
    )
    if device.kind == "cpu":
        recipes: list[Recipe] = []
    else:
        recipes = _for_tensor_cores(problem) if tensor_cores else _for_plain_cores(problem)
    # The empty recipe splits the problem as it is, and so is the last resort.
    distinct = dict.fromkeys(_applicable(problem, recipe) for recipe in (*recipes, ()))
    share = min(_ENGINES, max(1, _PROMISING // max(1, sum(map(bool, distinct)))))
    left = _PROMISING
    for recipe in distinct:
        fitter = _Fitter(problem, recipe, limits, offer, None if exhaustive else _LOOKED_AT)
        # Copies of whole tensors are ours to do better than an engine's own.
        wanted = share if recipe or problem.layout == CHANNELS_LAST or len(distinct) == 1 else 0
        if not (wanted and left) and left < _PROMISING and not exhaustive:
            continue
        found = fitter.candidates(tensor_cores and problem.groups == 1)
        for rank, (fitted, inner) in enumerate(found):
            promising = inner.promising and rank < (wanted or share) and left > 0
            if rank >= _ENGINES and not exhaustive:
                break
            left -= promising
            yield replace(fitted.wrap(device, inner), promising=promising)


def _for_tensor_cores(problem: ConvProblem) -> list[Recipe]:
    """Tensor cores want channels last, in multiples of 8, and many of them."""
    packed = (CHANNELS_LAST, "align8")
    if problem.groups > 1:
        return [packed]
    filters, channels = problem.weight_shape[:2]
    axes = list(zip("dhw"[-problem.rank :], problem.kernel_size, problem.stride, strict=True))
    recipes: list[Recipe] = []
    if channels <= _FEW:
        recipes += [(*stem, *packed, "flat") for stem in _stems(problem)]
    if filters <= _FEW < channels:
        spanned = "".join(letter for letter, kernel, stride in axes if kernel > stride == 1)
        recipes += [(f"spread-{letters}", *packed, "flat") for letters in (spanned, spanned[1:])]
    # A pointwise kernel with a stride reads a fraction of the input, so only that is copied.
    skipping = "".join(letter for letter, kernel, stride in axes if stride > kernel == 1)
    recipes += [(f"fold-{skipping}", *packed, "flat"), packed]
    if problem.layout == CHANNELS_LAST and channels % 2 == filters % 2 == 0:
        # Several positions side by side make aligned channels with no copy, for more arithmetic.
        width = next(n for n in (1, 2, 4) if not (channels * n % _VECTOR or filters * n % _VECTOR))
        if max(channels, filters) <= 2 * _NARROW and problem.stride[-1] == 1 and width > 1:
            recipes.append((f"block{width}", "s2d-w", "flat"))
    strided_data = problem.direction == "backward_data" and min(axes[-1][1:]) > 1
    if strided_data and channels <= 2 * _NARROW and not channels % _VECTOR:
        # With a stride, few taps reach each input; side by side, the inputs use them all.
        recipes.append(("s2d-w", *packed))
    return recipes


def _stems(problem: ConvProblem) -> Iterator[Recipe]:
    """Ways to make many channels of few: a larger copy buys a faster engine."""
    letters = "dhw"[-problem.rank :]
    kernel = dict(zip(letters, problem.kernel_size, strict=True))
    stride = dict(zip(letters, problem.stride, strict=True))
    strided = "".join(letter for letter in letters if kernel[letter] > stride[letter] > 1)
    spanned = "".join(letter for letter in letters if kernel[letter] > 1)
    unstrided = "".join(letter for letter in spanned if letter not in strided)

    def stacked(folded: str) -> int:
        count = problem.input_shape[1]
        for letter in folded:
            count *= kernel[letter]
        return count

    if strided:
        yield f"s2d-{strided}", f"fold-{unstrided}"
        yield (f"s2d-{strided[:-1]}", "fold-w") if strided[-1] == "w" else (f"s2d-{strided}",)
    outermost_and_last = spanned[:1] + spanned[1:][-1:]
    for folded in dict.fromkeys((outermost_and_last, spanned)):
        if stacked(folded) <= (_NARROW if strided else _MOST_STACKED):
            yield (f"fold-{folded}",)
    if stride["w"] == 1:
        # Neighbouring outputs share most of their inputs, so a block needs fewer copies of them.
        width = 2 if problem.weight_shape[0] > _NARROW else 4
        yield f"block{width}", f"fold-{outermost_and_last}"


def _for_plain_cores(problem: ConvProblem) -> list[Recipe]:
    """Without tensor cores, cuDNN's engines are mostly channels-first, and best in 2D."""
    return [("flat",), (CHANNELS_FIRST, "flat")]


def _applicable(problem: Problem, recipe: Recipe) -> Recipe:
    kept = []
    for name in recipe:
        with suppress(NoAlgorithmError):
            problem = rewrite(problem, name).inner
            kept.append(name)
    return tuple(kept)


class _Fitter:
    """A recipe, split no finer than it must be."""

    def __init__(
        self, problem: ConvProblem, recipe: Recipe, limits: Limits, offer: Offer, depth: int | None
    ) -> None:
        self._problem, self._recipe, self._limits = problem, recipe, limits
        self._offer, self._depth = offer, depth

    def candidates(self, tensor_cores: bool) -> Iterator[tuple[Rewrite, Candidate]]:
        """Inner candidates that fit, at the coarsest split where one of the best few does."""
        second_best: Sequence[tuple[Rewrite, Candidate]] = ()
        for attempt, fitted in enumerate(self._splits()):
            # Some workspaces do not shrink with the pieces, and tiny pieces are no gain either.
            if attempt >= _ATTEMPTS and (second_best or self._recipe):
                break
            room = self._limits.workspace - (fitted.scratch_bytes if fitted else 0)
            offered = self._offer(
                fitted.inner if fitted else self._problem, replace(self._limits, workspace=room)
            )
            ranked = list(islice(offered, self._depth))
            if not ranked:
                break
            best = [c for c in ranked if c.promising and (c.tensor_cores or not tensor_cores)]
            fitting = [
                (fitted, c)
                for c in dict.fromkeys([*best, *ranked])
                if fitted and c.workspace_bytes <= room
            ]
            if any(c.workspace_bytes <= room for c in (best or ranked)[:2]):
                yield from fitting
                return
            second_best = second_best or fitting
        yield from second_best

    def _splits(self) -> Iterator[Rewrite | None]:
        """Ever finer ones whose copies fit; None is the problem itself."""
        for split in ever_finer(self._problem):
            name = "+".join(filter(None, (split, *self._recipe)))
            try:
                fitted = rewrite(self._problem, name) if name else None
            except NoAlgorithmError:  # the pieces have become too small for the recipe
                return
            inner = fitted.inner if fitted else self._problem
            sizes = (spec.nbytes for spec in (*inner.operands.values(), *inner.results))
            if max(sizes) <= _LARGEST and (
                not fitted or fitted.scratch_bytes <= self._limits.workspace
            ):
                yield fitted
