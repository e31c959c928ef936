"""`samplers explain`: a trace, told token by token in a terminal or on a page."""
