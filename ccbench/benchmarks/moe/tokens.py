"""The data of each call, and its check. Both checks compare bits, with no tolerance.

A token's values are random, and new in each call, so that what an earlier call left in a buffer is wrong. The signs of
its first values spell its id, so tokens may arrive in any order.

The experts' answers are small whole numbers, and so are the weights. With top 8, answers up to 10 and weights up to 3
add up to at most 240, and bfloat16 holds every whole number to 256. So no order of adding rounds, on any number of
ranks. Each rank flips the signs of its own choice of values, so that one rank's answer cannot stand in for another's.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccbench.benchmarks.moe.plan import COMBINE, DISPATCH, MoeCase
from ccbench.benchmarks.moe.routing import HEAVIEST_WEIGHT, Routing
from ccbench.benchmarks.moe.settings import BFLOAT16, FP8, VALUES_PER_SCALE
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import BrokenError
from ccbench.results.records import Fault, RankInfo

Payload = Tensor | tuple[Tensor, Tensor]
"""[tokens, hidden] of bfloat16; or of FP8, with [tokens, hidden / 128] of float scales."""

_ID_BITS = 40  # for 2^20 ranks of 2^20 tokens
_PERIOD, _TOKEN_STEP, _CALL_STEP = 262_139, 7_919, 104_729  # primes: where a token's values start in the pool
_WEIGHT_UNIT = 1 / 16


@dataclass(frozen=True)
class Arrival:
    """What a dispatch delivered."""

    ids: Tensor
    places: Tensor  # among the tokens that must arrive; one past the last for any other
    fault: Fault | None


class RoutedTokens:
    """One rank's tokens under one routing."""

    def __init__(self, case: MoeCase, routing: Routing, me: RankInfo, nranks: int, where: torch.device) -> None:
        self._case, self._me, self._where = case, me, where
        self._own_ids = torch.arange(case.tokens, device=where) + me.rank * case.tokens
        self._id_bits = self._upload([2**bit for bit in range(_ID_BITS)], torch.int64)
        self.topk_idx = self._upload(routing.experts, torch.int64)
        self._own_weights = self._upload(routing.weights * _WEIGHT_UNIT, torch.float32)
        # The next three end in one more entry, which stands for any token that should not have come.
        self._arriving = self._upload(np.append(routing.arriving, 2**_ID_BITS), torch.int64)
        last = (0, 1), (0, 0)
        self._arriving_idx = self._upload(np.pad(routing.arriving_experts, last), torch.int64)
        self._arriving_weights = self._upload(np.pad(routing.arriving_weights, last) * _WEIGHT_UNIT, torch.float32)

        random, length = np.random.RandomState(case.seed), _PERIOD + max(case.hidden, case.top_k)
        self._dtype = getattr(torch, DTYPES[case.dtype].torch_name)
        values = torch.from_numpy(random.standard_normal(length)).float().to(self._dtype)
        self._value_bits = values.view(torch.int8 if case.dtype == FP8 else torch.int16).to(where)
        self._scales = self._upload(random.uniform(0.5, 2, length), torch.float32)
        largest = DTYPES[BFLOAT16].exact_to // (HEAVIEST_WEIGHT * case.top_k)
        answers = random.randint(1, largest + 1, length) * random.choice([-1, 1], length)
        self._answers = self._upload(answers, torch.bfloat16)
        signs = self._upload(random.choice([-1, 1], (nranks, case.hidden)), torch.float32)
        self._own_signs = signs[me.rank].bfloat16()
        weight_by_rank = torch.zeros(case.tokens, nranks, device=where)
        weight_by_rank.scatter_add_(1, self.topk_idx // (case.experts // nranks), self._own_weights)
        self._sum_of_weights = (weight_by_rank @ signs).bfloat16()

    def _upload(self, data: object, dtype: torch.dtype) -> Tensor:
        return torch.tensor(data, dtype=dtype).to(self._where)

    def _windows(self, pool: Tensor, width: int, ids: Tensor, call: int) -> Tensor:
        """For each token, a stretch of the pool."""
        return pool.unfold(0, width, 1)[(ids * _TOKEN_STEP + call * _CALL_STEP) % _PERIOD]

    def _payload_bits(self, ids: Tensor, call: int) -> Tensor:
        bits = self._windows(self._value_bits, self._case.hidden, ids, call)
        # The sign of value i is bit i of the token's id.
        head, limits = bits[:, :_ID_BITS], torch.iinfo(bits.dtype)
        head.copy_(torch.where(ids[:, None] & self._id_bits != 0, head | limits.min, head & limits.max))
        return bits

    def _scales_of(self, ids: Tensor, call: int) -> Tensor:
        return self._windows(self._scales, self._case.hidden // VALUES_PER_SCALE, ids, call)

    def payload(self, call: int) -> Payload:
        values = self._payload_bits(self._own_ids, call).view(self._dtype)
        return (values, self._scales_of(self._own_ids, call)) if self._case.dtype == FP8 else values

    def topk_weights(self, call: int) -> Tensor:
        return self._travelling(self._own_weights, self._own_ids, call)

    def _travelling(self, weights: Tensor, ids: Tensor, call: int) -> Tensor:
        """Dispatch carries weights with full mantissas, new in each call, so that rounded or stale ones are wrong."""
        return weights * self._windows(self._scales, self._case.top_k, ids, call)

    def answers(self, arrival: Arrival, call: int) -> Tensor:
        """What this rank's experts make of the tokens, weighted and added up.

        They go by the tokens' ids alone. So a value that dispatch spoilt is not held against combine, unless it is one
        of the signs that spell the id.
        """
        weights = self._arriving_weights[arrival.places].sum(dim=1, keepdim=True).bfloat16()
        return self._windows(self._answers, self._case.hidden, arrival.ids, call).mul_(weights).mul_(self._own_signs)

    def check_dispatch(self, call: int, payload: object, choices: tuple[object, object] | None) -> Arrival:
        """`choices` are the experts and the weights that came along; None under a cached layout."""
        case, scales = self._case, None
        if case.dtype == FP8:
            if not isinstance(payload, tuple | list) or len(payload) != 2:
                raise BrokenError("its dispatch must return FP8 tokens as it got them, in a pair with their scales")
            payload, scales = payload
        values = self._tensor(payload, "dispatch's tokens", self._dtype, None, case.hidden)
        bits, count = values.view(self._value_bits.dtype), len(values)
        ids = ((bits[:, :_ID_BITS] < 0) * self._id_bits).sum(dim=1)
        places, stray = torch.searchsorted(self._arriving, ids), len(self._arriving) - 1
        places.masked_fill_(self._arriving[places] != ids, stray)

        compared = {"values": (self._payload_bits(ids, call).view(self._dtype), values)}
        if case.dtype == FP8:
            scales = self._tensor(scales, "dispatch's scales", torch.float32, count, case.hidden // VALUES_PER_SCALE)
            compared["scales"] = self._scales_of(ids, call), scales
        if choices:
            experts = self._tensor(choices[0], "dispatch's topk_idx", torch.int64, count, case.top_k)
            weights = self._tensor(choices[1], "dispatch's topk_weights", torch.float32, count, case.top_k)
            due = self._arriving_idx[places]
            compared["experts"] = due, experts
            compared["weights"] = (
                self._travelling(self._arriving_weights[places], ids, call),
                weights.masked_fill(due < 0, 0),
            )
        fault = self._misdelivered(ids, places) or self._first_difference(DISPATCH, ids, compared)
        return Arrival(ids, places, fault)

    def _misdelivered(self, ids: Tensor, places: Tensor) -> Fault | None:
        times = torch.bincount(places, minlength=len(self._arriving))[:-1]
        if len(strays := ids[places == len(times)]):
            cause = "it was misrouted, or the values that name it were changed"
            return self._fault(DISPATCH, 0, "nothing", self._named(strays[0]), len(strays), cause)
        due = self._arriving[:-1]
        if len(dropped := due[times == 0]):
            return self._fault(
                DISPATCH, 0, f"{self._named(dropped[0])} once", "nothing", len(dropped), "it was dropped"
            )
        if len(doubled := due[times > 1]):
            return self._fault(
                DISPATCH, 0, f"{self._named(doubled[0])} once", "it again", len(doubled), "it was doubled"
            )
        return None

    def check_combine(self, call: int, combined: object) -> Fault | None:
        case = self._case
        found = self._tensor(combined, "combine's result", torch.bfloat16, case.tokens, case.hidden)
        expected = self._windows(self._answers, case.hidden, self._own_ids, call).mul_(self._sum_of_weights)
        expected.masked_fill_(self._sum_of_weights == 0, 0)  # answers that cancel give 0, and never -0
        return self._first_difference(COMBINE, self._own_ids, {"weighted sum": (expected, found)})

    def _first_difference(self, phase: str, ids: Tensor, compared: dict[str, tuple[Tensor, Tensor]]) -> Fault | None:
        for what, (expected, found) in compared.items():
            if torch.equal(_words(expected), _words(found)):
                continue
            differs = (expected.view(torch.uint8) != found.view(torch.uint8)).view(*expected.shape, -1).any(dim=2)
            tokens = differs.any(dim=1).nonzero().flatten()
            offset = int(differs[tokens[0]].nonzero()[0])
            due, got = (f"{side[tokens[0]].cpu().double()[offset]:.9g}" for side in (expected, found))
            return self._fault(phase, offset, due, got, len(tokens), f"in the {what} of {self._named(ids[tokens[0]])}")
        return None

    def _named(self, token_id: Tensor) -> str:
        rank, place = divmod(int(token_id), self._case.tokens)
        return f"token {place} of rank {rank}"

    def _fault(self, phase: str, offset: int, expected: str, found: str, tokens: int, cause: str) -> Fault:
        rank, host = self._me.rank, self._me.host
        return Fault(
            rank=rank, host=host, check=phase, offset=offset, expected=expected, found=found, wrong=tokens, cause=cause
        )

    def _tensor(self, returned: object, what: str, dtype: torch.dtype, rows: int | None, columns: int) -> Tensor:
        """An implementation's result, in memory that can be compared word by word."""
        found = type(returned).__name__
        if isinstance(returned, Tensor):
            has_shape = returned.shape[1:] == (columns,) and rows in (None, len(returned))
            if has_shape and returned.dtype == dtype and returned.device.type == self._where.type:
                is_plain = returned.stride() == (columns, 1) and not returned.storage_offset()
                return returned if is_plain else returned.clone(memory_format=torch.contiguous_format)
            found = f"{list(returned.shape)} of {returned.dtype} on {returned.device.type}"
        shape = f"[{'any' if rows is None else rows}, {columns}]"
        raise BrokenError(f"{what} must be {shape} of {dtype} on {self._where.type}, and not {found}")


def _words(matrix: Tensor) -> Tensor:
    """Its bits, in the widest integers that fit."""
    return matrix.view(torch.int32 if matrix.shape[1] * matrix.element_size() % 8 else torch.int64)
