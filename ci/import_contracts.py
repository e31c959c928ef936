"""Runs `lint-imports` as a module, like every other command of the matrix."""

from importlinter.cli import lint_imports_command

if __name__ == "__main__":
    lint_imports_command()
