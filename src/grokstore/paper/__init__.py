"""All that knows one paper: its numbered tables and figures, its published numbers, and the comparison.

Only the commands import this package. The study itself is data, in study/paper.toml.
"""

TITLE = (
    "Dissecting Geometric Constraints in Grokking: Interaction-Dependent Acceleration in Modular Arithmetic"
)
