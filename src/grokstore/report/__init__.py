"""Tables, figures and a page for any store. Only the figures and the page load matplotlib."""
