"""Beam search over LoD. The first level of a step groups prefixes by source, and the second candidates by prefix."""

from bisect import insort
from typing import NamedTuple

import numpy as np

from newir.ir.ops.lod import NESTED
from newir.ir.rules.sequences import check_levels, levels_of, lod_type, offsets_of, packed, required_levels, row_offsets
from newir.ir.rules.shapes import same_dim
from newir.ir.runtime.reference import Tensors
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, TensorArray, Xp
from newir.ir.types import I32, I64, UNKNOWN, Array, TensorType
from newir.support.errors import require
from newir.support.limits import timed


class _Candidate(NamedTuple):
    prefix: int
    token: int
    score: float

    def rank(self) -> tuple[float, int]:
        """Lower is better. Of equal scores, the later prefix wins."""
        return -self.score, -self.prefix


@op(
    "lod.beam_search",
    ranks={"lod": 2},
    host=True,
    samples=[
        sample(i64[5, 1].within(0, 3), f32[5, 1], i64[5, 3].within(0, 9), f32[5, 3], NESTED, beam_size=2, end_id=0)
    ],
)
def beam_search(
    pre_ids: IntTensor,
    pre_scores: FloatTensor,
    ids: IntTensor | None,
    scores: FloatTensor,
    lod: IntTensor,
    *,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One step: the tokens, scores and prefixes of each source's best candidates, in order of prefix, and their LoD.

    A row of `scores` belongs to a prefix, and `level` of `lod` groups the rows by source. Unless `is_accumulated`, the
    scores are probabilities. A prefix that has ended repeats `end_id`, until all of its source's have; then they go.
    """
    require(beam_size > 0 and scores.rank > 0, "beam_size must be positive, and the scores must have rows")
    for each in (pre_ids, pre_scores):
        same_dim(each.size, scores.dims[0], "the numbers of prefixes and of rows of scores")
    same_dim(ids.size if ids else None, scores.size, "the numbers of ids and of scores")
    return TensorType(I64, (None, 1)), scores.with_shape((None, 1)), TensorType(I32, (None,)), lod_type(2)


def _best(prefixes: Array, tokens: Array, scores: Array, beam_size: int) -> list[_Candidate]:
    """Candidates enter the beam in order, and one that ties with the last of a full beam takes its place."""
    least = np.sort(scores)[-beam_size] if len(scores) > beam_size else -np.inf
    contenders = np.flatnonzero(~(scores < least))
    beam: list[_Candidate] = []
    for candidate in map(_Candidate, *(each[contenders].tolist() for each in (prefixes, tokens, scores))):
        if len(beam) == beam_size:
            if candidate.rank() > beam[-1].rank():
                continue
            beam.pop()
        insort(beam, candidate, key=_Candidate.rank)
    return beam


@beam_search.reference
def _beam_search(
    xp: Xp,
    pre_ids: Array,
    pre_scores: Array,
    ids: Array | None,
    scores: Array,
    lod: Array,
    *,
    beam_size: int,
    end_id: int,
    level: int,
    is_accumulated: bool,
) -> tuple[Array, ...]:
    levels = required_levels(lod)
    require(0 <= level < len(levels), f"level is {level}, but the LoD has {len(levels)} levels")
    check_levels(levels, len(scores))
    sources = row_offsets(levels[level:])
    shape = len(scores), int(np.prod(scores.shape[1:]))
    prefixes, columns = np.indices(shape)
    has_ended = pre_ids.reshape(-1, 1) == end_id
    pre_scores = pre_scores.reshape(-1, 1)
    totals = scores.reshape(shape) if is_accumulated else pre_scores + np.log(scores.reshape(shape))
    totals = np.where(has_ended, pre_scores, totals)
    tokens = np.where(has_ended, end_id, columns if ids is None else ids.reshape(shape))
    competes = ~has_ended | (columns == 0)

    chosen: list[_Candidate] = []
    for rows in timed(map(slice, sources, sources[1:])):
        entered = competes[rows]
        beam = _best(prefixes[rows][entered], tokens[rows][entered], totals[rows][entered], beam_size)
        if not all(has_ended[candidate.prefix, 0] for candidate in beam):
            chosen += sorted(beam, key=lambda candidate: candidate.prefix)
    parents = np.array([candidate.prefix for candidate in chosen], I64)
    return (
        np.reshape([candidate.token for candidate in chosen], (-1, 1)),
        np.reshape([candidate.score for candidate in chosen], (-1, 1)),
        parents,
        packed([sources, offsets_of(np.bincount(parents, minlength=len(scores)))]),
    )


@op("lod.array_beam_search_decode", host=True)
def beam_search_decode(
    ids: TensorArray, scores: TensorArray, lods: TensorArray, *, beam_size: int, end_id: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens and scores of each source's sentences, best first, and their LoD, from the steps of a search."""
    return TensorType(I64, (None,)), (scores.element or UNKNOWN).with_shape((None,)), lod_type(2)


class _Step:
    def __init__(self, ids: Array, scores: Array, lod: Array) -> None:
        levels = levels_of(lod)
        require(len(levels) == 2, f"each step needs two levels of LoD, got {len(levels)}")
        require(ids.size == scores.size, "each step needs a score for each id")
        check_levels(levels, ids.size)
        self.ids = ids.ravel().tolist()
        self.scores = scores.ravel().tolist()
        #: The row at which each source's candidates begin.
        self.sources = row_offsets(levels).tolist()
        #: For each candidate, the row of the step before that it continues.
        self.prefixes = (np.searchsorted(levels[1], np.arange(ids.size), side="right") - 1).tolist()


def _traced(steps: list[_Step], row: int, end_id: int) -> list[tuple[int, float]]:
    """The tokens and scores of the sentence that ends at a row of the last step, with `end_id` only at its end."""
    sentence: list[tuple[int, float]] = []
    for step in reversed(steps):
        require(row < len(step.ids), "a step continues a candidate that the step before it lacks")
        if step.ids[row] != end_id or not sentence:
            sentence.append((step.ids[row], step.scores[row]))
        row = step.prefixes[row]
    return sentence[::-1]


@beam_search_decode.reference
def _beam_search_decode(
    xp: Xp, ids: Tensors, scores: Tensors, lods: Tensors, *, beam_size: int, end_id: int
) -> tuple[Array, Array, Array]:
    require(len(ids) == len(scores) == len(lods) > 0, "it needs at least one step, and ids and scores for each")
    steps = list(map(_Step, ids, scores, lods))
    require(len({len(step.sources) for step in steps}) == 1, "the steps have different numbers of sources")
    sentences, counts = [], []
    for source in timed(range(len(steps[0].sources) - 1)):
        spans = [range(step.sources[source], step.sources[source + 1]) for step in steps]
        last = max((time for time, span in enumerate(spans) if span), default=0)
        require(len(spans[last]) <= beam_size, f"a source has {len(spans[last])} sentences; beam_size is {beam_size}")
        found = [_traced(steps[: last + 1], row, end_id) for row in spans[last]]
        sentences += sorted(found, key=lambda sentence: -sentence[-1][1])
        counts.append(len(found))
    words = [word for sentence in sentences for word in sentence]
    return (
        np.array([token for token, _ in words], I64),
        np.array([score for _, score in words], scores[0].dtype),
        packed([offsets_of(counts), offsets_of([len(sentence) for sentence in sentences])]),
    )
