"""Makes a real grammar fail, for the tests of `samplers generate` in each engine."""

from samplers.toolkit import compile


def fail_after_two_tokens(monkeypatch, tokenizer):
    mask = compile('regex("[0-9]")', tokenizer).program.mask
    kind = type(mask.start())
    follow = kind.follow

    def follow_or_fail(self, kept, new):
        if kept + len(new) >= 2:
            raise RuntimeError("out of room")
        return follow(self, kept, new)

    monkeypatch.setattr(kind, "follow", follow_or_fail)
