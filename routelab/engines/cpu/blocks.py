"""The sampling pass's working memory, for the trajectories of one instance that it moves together."""

from typing import Any, NamedTuple

import numba
import numpy as np

from routelab.engines.cpu.products import SHORT_TILE
from routelab.engines.cpu.vectors import LANES

BLOCK = LANES  # members of a block, which are its rows or its lanes


class Block(NamedTuple):
    members: Any  # (row,): which trajectories, followed by a guess at the next ones
    listed: Any  # the actions being worked on
    # (row, action // LANES, action % LANES)
    masks: Any
    penalties: Any  # minus infinity where barred, else zero
    by_row: Any  # the bias on its way in, and d_logits on their way out
    flat_penalties: Any  # (row, action)
    # The lanes hold heads.
    attention: Any  # (row of a tile, action, lane)
    softmax: Any  # (row, each group's top score and then each group's scale, lane)
    glimpse: Any  # (row, channel, lane)
    # The lanes hold members.
    turned_glimpse: Any  # (channel * lane, 1, lane)
    pre_tanh: Any  # (action, 1, lane)
    is_open: Any  # (action, lane), like the next three
    logits: Any
    weights: Any  # unnormalised probabilities
    cumulative: Any
    draws: Any  # (lane,), like the rest
    action: Any
    top: Any
    total: Any
    probability: Any  # of the action
    squared_norm: Any  # of d_logits


@numba.njit
def new_block(size: int, groups: int, channels: int) -> Block:
    vectors = -(-size // LANES)
    by_row = np.zeros((3, BLOCK, vectors, LANES), np.float32)
    by_action = np.zeros((4, vectors * LANES, LANES), np.float32)
    by_member = np.zeros((6, LANES), np.float32)
    return Block(
        members=np.empty(BLOCK + SHORT_TILE, np.int64),
        listed=np.empty((vectors + 1) * LANES, np.uint32),
        masks=by_row[0],
        penalties=by_row[1],
        by_row=by_row[2],
        flat_penalties=by_row[1].reshape((BLOCK, vectors * LANES)),
        attention=np.zeros((SHORT_TILE, size, LANES), np.float32),
        softmax=np.empty((BLOCK, 2 * groups, LANES), np.float32),
        glimpse=np.zeros((BLOCK, channels, LANES), np.float32),
        turned_glimpse=np.empty((channels * LANES, 1, LANES), np.float32),
        pre_tanh=np.zeros((vectors * LANES, 1, LANES), np.float32),
        is_open=by_action[0],
        logits=by_action[1],
        weights=by_action[2],
        cumulative=by_action[3],
        draws=by_member[0],
        action=by_member[1],
        top=by_member[2],
        total=by_member[3],
        probability=by_member[4],
        squared_norm=by_member[5],
    )
