"""Which function finds our value of each kind of published number."""

from collections.abc import Callable

from grokstore.paper.compare.finding import Finding
from grokstore.paper.compare.geometry import (
    MEASURES,
    find_dimension_difference,
    find_geometry,
    find_initial_dimension,
)
from grokstore.paper.compare.outcomes import (
    find_accuracy,
    find_conditional,
    find_crossings,
    find_ratio,
    find_rmst,
)
from grokstore.paper.compare.partitions import (
    ENDPOINTS,
    QUESTIONS,
    find_advantage,
    find_endpoints,
    find_partition_advantage,
    find_question,
)
from grokstore.paper.compare.published import Published
from grokstore.paper.compare.ranges import (
    find_epoch_range,
    find_fast_cells,
    find_ratio_range,
    find_soft_range,
)
from grokstore.paper.quantities import PaperQuantities

_FINDERS: dict[str, Callable[[PaperQuantities, Published], Finding]] = {
    "crossings": find_crossings,
    "conditional_epoch": find_conditional,
    "rmst": find_rmst,
    "best_test_acc": find_accuracy,
    "final_test_acc": find_accuracy,
    "conditional_ratio": find_ratio,
    **dict.fromkeys(QUESTIONS, find_question),
    **dict.fromkeys(ENDPOINTS, find_endpoints),
    **dict.fromkeys(MEASURES, find_geometry),
    "paired_advantage": find_advantage,
    "partition_advantage": find_partition_advantage,
    "effective_dim_initial": find_initial_dimension,
    "effective_dim_difference": find_dimension_difference,
    "conditional_epoch_mean_range": find_epoch_range,
    "conditional_ratio_range": find_ratio_range,
    "best_test_acc_mean_range": find_soft_range,
    "cells_with_conditional_below_5000": find_fast_cells,
}


def find(results: PaperQuantities, number: Published) -> Finding:
    return _FINDERS[number.statistic](results, number)
