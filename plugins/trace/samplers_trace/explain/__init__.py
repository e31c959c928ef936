"""`samplers explain` shows a trace token by token, in a terminal or as HTML."""
