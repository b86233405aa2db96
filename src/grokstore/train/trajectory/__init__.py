"""Train one trajectory, and cut each group's runs from it. It knows no store."""
