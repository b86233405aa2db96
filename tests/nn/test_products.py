import itertools

import numba
import numpy as np
import pytest

from grokstore.nn.engines.cpu.products import GAP, add_transposed_product, product


@pytest.mark.parametrize("lanes", [16, 32, 64])
def test_products_are_right_at_every_cpus_vector_width(lanes):
    narrowed = numba.njit(lambda x, y, out, add: product(x, y, out, lanes, add))
    random = np.random.default_rng(0)
    for rows, terms, add in itertools.product([1, 5, 6, 13], [1, 7], [False, True]):
        # Small whole numbers, so that every order of summing is exact. The last row is not the product's.
        shapes = (rows, terms), (terms, 128), (rows + 1, 128)
        x, y, out = (random.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
        expected = np.vstack([x @ y + add * out[:-1], out[-1:]])
        narrowed(x, y, out[:-1], add)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("rows", [1, 5, 6, 13])
def test_what_a_transposed_product_reads_in_the_gap_reaches_no_sum(rows):
    random = np.random.default_rng(0)
    shapes = (7, rows + GAP), (7, 128), (rows + 1, 128)
    x, y, out = (random.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    x[:, rows:] = np.nan
    expected = np.vstack([x[:, :rows].T @ y + out[:-1], out[-1:]])
    add_transposed_product(x, y, out[:-1])
    np.testing.assert_array_equal(out, expected)
