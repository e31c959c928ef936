"""Coverage-guided fuzzing of the parsers. A target is a module with `seeds`, `WORDS`, `mutate`
and `check`; `python -m fuzz --help` says how to run one."""

TARGETS = ("text", "settings", "forms")
