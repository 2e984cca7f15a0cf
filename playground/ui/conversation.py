"""The turns of one chat."""

from dataclasses import dataclass, field

from playground.frames import Trace


@dataclass
class Conversation:
    turns: list[tuple[str, Trace]] = field(default_factory=list)

    def before(self, prompt: str) -> tuple[list[tuple[str, Trace]], str]:
        """The earlier turns and the prompt to answer. An empty prompt repeats the last turn."""
        if prompt.strip() or not self.turns:
            # A turn that was stopped before its first word would only teach the model to say nothing.
            return [turn for turn in self.turns if turn[1].text], prompt
        return self.turns[:-1], self.turns[-1][0]


def messages(system: str, turns: list[tuple[str, Trace]], prompt: str) -> list[dict[str, str]]:
    listed = [("system", system)] if system.strip() and prompt.strip() else []
    for asked, trace in turns:
        listed += [("user", asked), ("assistant", trace.text)]
    return [{"role": role, "content": content} for role, content in [*listed, ("user", prompt)]]
