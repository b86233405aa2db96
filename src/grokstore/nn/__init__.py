"""The science: the data, the model, one update and one evaluation. It knows no files or processes."""
