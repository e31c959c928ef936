"""Holds the texts that a comparison generated."""

from dataclasses import dataclass, field


@dataclass
class Text:
    """One output. Each list has an entry for every token drawn, the end token included."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # the model's own, before any sampler
    kept: list[int] = field(default_factory=list)
    text: str = ""
    has_ended: bool = False  # False if the limit on tokens cut it off
    seed: int = 0


@dataclass(frozen=True)
class Comparison:
    """The texts of a run, as `texts[chain][prompt][seed]`."""

    model: str
    max_tokens: int
    chains: list[str]
    prompts: list[str]
    texts: list[list[list[Text]]]

    @property
    def labels(self) -> list[str]:
        """Return a short name for each chain: A to Z, then A2 to Z2 and so on."""
        places = (divmod(number, 26) for number in range(len(self.chains)))
        return [chr(ord("A") + letter) + (str(lap + 1) if lap else "") for lap, letter in places]

    @property
    def size(self) -> str:
        """Return the size of the run, in words."""
        counts = {"prompt": len(self.prompts), "seed": len(self.texts[0][0])}
        runs = " × ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items())
        return f"{runs}, at most {self.max_tokens} token{'s' * (self.max_tokens != 1)} each"
