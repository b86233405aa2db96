"""Tables, figures and the comparison with the paper. Only the figures and the page load matplotlib."""
