from collections import Counter
from math import prod

from opscope.engine.iterator.splitting import Piece, Split, can_use_32bit_indexing, pieces_for_32bit


def test_contiguous_float32_splits_above_2_to_the_29():
    assert can_use_32bit_indexing((2**29,), [(4,)])
    assert list(pieces_for_32bit((2**29 + 1,), [(4,)])) == [
        Piece((0,), (2**28,)),
        Piece((2**28,), (2**28 + 1,)),
    ]


def test_the_widest_dim_of_any_operand_is_halved():
    pieces = list(pieces_for_32bit((4, 1000), [(4, 16), (2**30, 4)]))
    assert [piece.shape for piece in pieces] == [(2, 1000), (2, 1000)]
    assert pieces[1].offset_bytes((2**30, 4)) == 2**31


def test_the_element_count_must_fit_too():
    pieces = list(pieces_for_32bit((2**20, 2**13), [(0, 0)]))
    assert sum(prod(piece.shape) for piece in pieces) == 2**33
    assert max(prod(piece.shape) for piece in pieces) < 2**31


def test_counting_and_locating_agree_with_the_walk_through_the_pieces():
    shape, strides = (70_001, 3, 50_003), [(4, 280_004, 840_012), (600_036, 200_012, 4)]
    split, earlier = Split(shape, strides), Counter()
    for piece in pieces_for_32bit(shape, strides):
        last = [start + size - 1 for start, size in zip(piece.start, piece.shape, strict=True)]
        assert split.locate(piece.start) == split.locate(last) == (piece, earlier)
        earlier[piece.shape] += 1
    assert split.shapes() == earlier
    assert Split((2**50,), [(4,)]).shapes() == {(2**29,): 2**21}
