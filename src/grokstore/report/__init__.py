"""Tables, figures and the comparison with the paper. Only `figures` and `html` load matplotlib."""
