"""Runs chains inside SGLang, which loads this package by itself. There is nothing to import."""

__all__: list[str] = []
