"""The first block's kernels: each row's table sum, then the norm and the MLP, and their gradients.

They take the neurons a panel at a time, so that the panel's table and weights stay in the core's own
cache. The activations of a few rows go straight into the products. The gradient makes the table and the
activations again, which is quicker than fetching them from memory.
"""

from typing import Any, NamedTuple

import numpy as np

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.norms import row_dot
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.products import NARROW, WIDE, add_transposed_product, product
from grokstore.nn.engines.cpu.vectors import Array, gate, item, lane_sum, load, store, zeros


class Rows(NamedTuple):
    """What each row of a tile sums."""

    first: int  # where the tile starts in `Arrays.weights`
    own: Array  # (row,), its start row
    operands: Array  # (row, 2), where its a and b are in `used`
    used: Array  # the operand values in the tile, each of which has a row in the table


class Arrays(NamedTuple):
    """`first_block.Tables`, or their gradients."""

    weights: Array
    start: Array
    values: Array
    maps: Array
    bias: Array
    gain: Array
    out_weight: Array


class Buffers(NamedTuple):
    """The kernels' memory. `mix` leaves the first three for `mix_backward`."""

    stream: Array  # (row of the tile, padded column), after the norm and before its gain
    scales: Array  # (row of the tile,), the norm's factor
    values: Array  # (head, used value, padded head width and a gap)
    d_values: Array  # without the gap
    map_columns: Array  # (PANEL, padded head width), one head's and panel's maps, transposed
    tables: Array  # (panel, used value, head × PANEL), enough for the stream's panels
    d_tables: Array
    radial: Array  # (row of the tile,), ∂loss/∂log(scale) by way of the MLP
    hidden: Array  # (BLOCK, PANEL)
    d_hidden: Array  # (BLOCK, PANEL)
    d_stream: Array  # (1, padded column)


@kernel()
def add(matrix: Array, row: int, column: int, x: Any) -> None:
    store(matrix, row, column, load(matrix, row, column, PANEL) + x)


@kernel(inline=False)
def tabulate(values: Array, used: int, maps: Array, panel: int, table: Array) -> None:
    """One panel of the table, values @ maps."""
    for head in range(len(values)):
        columns = maps[head, :, panel * PANEL : (panel + 1) * PANEL]
        product(values[head, :used], columns, table[:used, head * PANEL : (head + 1) * PANEL], WIDE, False)


@kernel(inline=False)
def tabulate_backward(
    work: Buffers, used: int, maps: Array, panel: int, d_table: Array, d_maps: Array
) -> None:
    """Add the gradient of `tabulate` to work.d_values and d_maps, and clear d_table."""
    width = maps.shape[1]
    low = panel * PANEL
    for head in range(len(maps)):
        d_part = d_table[:used, head * PANEL : (head + 1) * PANEL]
        add_transposed_product(work.values[head, :used], d_part, d_maps[head, :, low : low + PANEL])
        for k in range(width):
            for i in range(PANEL):
                work.map_columns[i, k] = item(maps[head], k, low + i)
        product(d_part, work.map_columns, work.d_values[head, :used], NARROW, True)
        for v in range(used):
            store(d_part, v, 0, zeros(d_part, PANEL))


@kernel()
def gather(rows: Rows, r: int, t: Arrays, panel: int, table: Array) -> Any:
    """One panel of row r's table sum."""
    total = load(t.start, rows.own[r], panel * PANEL, PANEL)
    heads = len(t.values)
    first = (rows.first + r) * heads
    a = item(rows.operands, r, 0)
    b = item(rows.operands, r, 1)
    for head in range(heads):
        total = item(t.weights, 0, first + head) * load(table, a, head * PANEL, PANEL) + total
        total = item(t.weights, 1, first + head) * load(table, b, head * PANEL, PANEL) + total
    return total


@kernel()
def scatter(
    rows: Rows, r: int, t: Arrays, panel: int, table: Array, d_total: Any, d: Arrays, d_table: Array
) -> None:
    """Add the gradient of `gather` to d and d_table."""
    add(d.start, rows.own[r], panel * PANEL, d_total)
    heads = len(t.values)
    first = (rows.first + r) * heads
    a = item(rows.operands, r, 0)
    b = item(rows.operands, r, 1)
    for head in range(heads):
        n = np.uintp(first + head)
        i = head * PANEL
        d_a = lane_sum(d_total * load(table, a, i, PANEL))
        d_b = lane_sum(d_total * load(table, b, i, PANEL))
        d.weights[0, n] += d_a
        d.weights[1, n] += d_b
        add(d_table, a, i, item(t.weights, 0, n) * d_total)
        add(d_table, b, i, item(t.weights, 1, n) * d_total)


@kernel()
def mix(
    rows: Rows, t: Arrays, transposed: Array, share: float, eps: float, work: Buffers, out: Array
) -> None:
    """The block's output for a tile. `transposed` is `t.out_weight`, each panel transposed and padded."""
    panels = len(t.out_weight)
    used = len(rows.used)
    stream = work.stream
    scales = work.scales
    columns = stream.shape[1]
    for head in range(len(t.values)):
        for v in range(used):
            source = t.values[head, rows.used[v]]
            value = work.values[head, v]
            for k in range(len(source)):
                value[k] = source[k]

    for i in range(len(work.tables)):
        tabulate(work.values, used, t.maps, panels + i, work.tables[i])
    for r in range(len(out)):
        for i in range(len(work.tables)):
            store(stream, r, i * PANEL, gather(rows, r, t, panels + i, work.tables[i]))
        scales[r] = 1 / np.sqrt(share * row_dot(stream, stream, r, columns) + eps) if share else 1
        for i in range(0, columns, PANEL):
            unit = scales[r] * load(stream, r, i, PANEL)
            store(stream, r, i, unit)
            store(out, r, i, load(t.gain, 0, i, PANEL) * unit + load(t.bias, 0, panels * PANEL + i, PANEL))

    table = work.tables[0]
    hidden = work.hidden
    for panel in range(panels):
        tabulate(work.values, used, t.maps, panel, table)
        for low in range(0, len(out), len(hidden)):
            high = min(low + len(hidden), len(out))
            for r in range(low, high):
                x = scales[r] * gather(rows, r, t, panel, table) + load(t.bias, 0, panel * PANEL, PANEL)
                store(hidden, r - low, 0, gate(x, x))
            product(hidden[: high - low], transposed[panel], out[low:high, :columns], WIDE, True)


@kernel()
def mix_backward(
    rows: Rows, t: Arrays, share: float, work: Buffers, d_padded: Array, d_more: Array, d: Arrays
) -> None:
    """Add the gradient of the last `mix` to d. `d_more` is any more on the stream, or has no rows."""
    panels = len(t.out_weight)
    used = len(rows.used)
    scales = work.scales
    radial = work.radial
    d_out = d_padded[:, : t.out_weight.shape[1]]
    for r in range(len(d_out)):
        radial[r] = 0

    table = work.tables[0]
    d_table = work.d_tables[0]
    hidden = work.hidden
    d_hidden = work.d_hidden
    for panel in range(panels):
        tabulate(work.values, used, t.maps, panel, table)
        for low in range(0, len(d_out), len(hidden)):
            high = min(low + len(hidden), len(d_out))
            product(d_out[low:high], t.out_weight[panel], d_hidden, WIDE, False)
            for r in range(low, high):
                scaled = scales[r] * gather(rows, r, t, panel, table)
                x = scaled + load(t.bias, 0, panel * PANEL, PANEL)
                store(hidden, r - low, 0, gate(x, x))
                d_x = gate(load(d_hidden, r - low, 0, PANEL), x)
                add(d.bias, 0, panel * PANEL, d_x)
                if share:
                    radial[r] += lane_sum(d_x * scaled)
                scatter(rows, r, t, panel, table, scales[r] * d_x, d, d_table)
            add_transposed_product(d_padded[low:high], hidden[: high - low], d.out_weight[panel])
        tabulate_backward(work, used, t.maps, panel, d_table, d.maps)

    stream = work.stream
    d_stream = work.d_stream
    for i in range(len(work.tables)):
        tabulate(work.values, used, t.maps, panels + i, work.tables[i])
    for r in range(len(d_out)):
        along = zeros(stream, PANEL)
        for i in range(0, stream.shape[1], PANEL):
            unit = load(stream, r, i, PANEL)
            d_x = load(d_padded, r, i, PANEL)
            add(d.bias, 0, panels * PANEL + i, d_x)
            add(d.gain, 0, i, d_x * unit)
            d_unit = d_x * load(t.gain, 0, i, PANEL)
            if len(d_more):
                d_unit = d_unit + load(d_more, r, i, PANEL)
            along = d_unit * unit + along
            store(d_stream, 0, i, d_unit)
        if share:
            inward = stream.dtype.type(-share * (lane_sum(along) + radial[r]))
            for i in range(0, stream.shape[1], PANEL):
                d_unit = inward * load(stream, r, i, PANEL) + load(d_stream, 0, i, PANEL)
                store(d_stream, 0, i, scales[r] * d_unit)
        for i in range(len(work.tables)):
            d_x = load(d_stream, 0, i * PANEL, PANEL)
            scatter(rows, r, t, panels + i, work.tables[i], d_x, d, work.d_tables[i])
    for i in range(len(work.tables)):
        tabulate_backward(work, used, t.maps, panels + i, work.d_tables[i], d.maps)

    for head in range(len(t.values)):
        for v in range(used):
            d_source = d.values[head, rows.used[v]]
            d_value = work.d_values[head, v]
            for k in range(len(d_source)):
                d_source[k] += d_value[k]
                d_value[k] = 0
