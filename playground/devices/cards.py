"""Which cards torch can compute on, why it cannot use the others, and the cure."""

import os
from dataclasses import dataclass
from typing import Literal

import torch

from playground.devices import nvidia_driver, torch_builds
from playground.devices.nvidia_driver import Capability, ListedCard

Reason = Literal["hidden", "no driver", "cpu build", "old driver", "no kernels", "cuda failed"]


@dataclass(frozen=True)
class Obstacle:
    reason: Reason
    cause: str
    advice: str = ""
    commands: tuple[str, ...] = ()

    @property
    def is_a_fault(self) -> bool:
        return self.reason != "hidden"

    def __str__(self) -> str:
        commands = " and then ".join(f"`{command}`" for command in self.commands)
        run = f"Stop the playground and run {commands}." if commands else ""
        return " ".join(filter(None, (self.cause, self.advice, run)))


def seen() -> list[int]:
    return list(range(len(_capabilities())))


def usable() -> list[int]:
    """Torch's indices of the cards that it has kernels for."""
    return [index for index, capability in enumerate(_capabilities()) if _has_kernels_for(capability)]


def notice(device: str = "auto", with_commands: bool = True) -> str | None:
    """One line for the start, when a card is there to be used and torch cannot use it."""
    if device != "auto" and not device.startswith("cuda"):
        return None
    found = obstacle(device)
    if not (found and found.is_a_fault):
        return None
    return str(found) if with_commands else f"{found.cause} The server's log has the cure."


def obstacle(device: str = "auto") -> Obstacle | None:
    """What keeps torch from the card that `device` names, or else from any of this machine's."""
    if capabilities := _capabilities():
        meant = [i for i in range(len(capabilities)) if ":" not in device or device == f"cuda:{i}"]
        lacking = [index for index in meant if not _has_kernels_for(capabilities[index])]
        return _no_kernels(lacking[0], capabilities) if lacking else None
    listed = nvidia_driver.listed_cards()
    if shown := nvidia_driver.visible(listed):
        return _unseen(shown)
    hidden_by = os.getenv("CUDA_VISIBLE_DEVICES")
    if listed:
        cause = f"CUDA_VISIBLE_DEVICES is {hidden_by!r}, which hides the {listed[0].name}."
        return Obstacle("hidden", cause, "Unset it to use the card.")
    if hidden_by not in ("", "-1") and nvidia_driver.has_card_on_the_bus():
        advice = "Install NVIDIA's driver and restart the machine, or start the container with --gpus all."
        return Obstacle("no driver", "There is an NVIDIA card, but no driver answers for it.", advice)
    return None


def _capabilities() -> list[Capability]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    try:
        return [torch.cuda.get_device_capability(index) for index in range(count)]
    except RuntimeError:  # torch may count cards without starting CUDA, and then fail to start it
        return []


def _has_kernels_for(capability: Capability) -> bool:
    """A build for AMD's cards names none of NVIDIA's, and is trusted with what it sees."""
    built = [name for name in torch.cuda.get_arch_list() if name.startswith(("sm_", "compute_"))]
    return not built or torch_builds.has_kernels_for(capability, built)


def _no_kernels(index: int, capabilities: list[Capability]) -> Obstacle:
    major, minor = capabilities[index]
    card = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    cause = f"torch {torch.__version__} has no kernels for the {card}."
    if usable() and not torch_builds.builds_for(capabilities):
        others = ",".join(map(str, usable()))
        advice = f"No build runs all these cards. Hide it with CUDA_VISIBLE_DEVICES={others}."
        return Obstacle("no kernels", cause, advice)
    listed = nvidia_driver.listed_cards()
    driver = listed[0].driver_series if listed else _oldest_driver_for_this_build()
    return _with_cure("no kernels", cause, capabilities, driver)


def _unseen(cards: list[ListedCard]) -> Obstacle:
    card, version = cards[0], torch.__version__
    capabilities = [each.capability for each in cards if each.capability]
    if not torch.version.cuda:
        cause = f"torch {version} was built without CUDA, so it cannot use the {card.name}."
        return _with_cure("cpu build", cause, capabilities, card.driver_series)
    if card.driver_series < (needed := _oldest_driver_for_this_build()):
        cause = (
            f"torch {version} needs NVIDIA's driver {needed} or later, and the {card.name} has {card.driver}."
        )
        suits_the_cards = capabilities and all(map(_has_kernels_for, capabilities))
        if suits_the_cards and card.driver_series < _oldest_driver_of_all():
            return Obstacle("old driver", cause, f"Update the driver to {needed} or later.")
        return _with_cure("old driver", cause, capabilities, card.driver_series)
    cause = f"torch {version} suits the driver of the {card.name}, but CUDA does not start."
    return Obstacle("cuda failed", cause, "Restart the machine, which a driver needs after an update.")


def _with_cure(reason: Reason, cause: str, capabilities: list[Capability], driver: int) -> Obstacle:
    # Where no build runs all the cards, the newest card is the one worth having.
    builds = torch_builds.builds_for(capabilities) or torch_builds.builds_for([max(capabilities)])
    if not builds:
        return Obstacle(reason, cause, "PyTorch publishes no build that is known to run it. Use device cpu.")
    if not capabilities:  # a driver too old to tell is on an old card
        builds.sort(key=lambda build: build.oldest_driver)
    build = next((build for build in builds if build.oldest_driver <= driver), builds[0])
    update = f"Update the driver to {build.oldest_driver} or later." if driver < build.oldest_driver else ""
    return Obstacle(reason, cause, update, torch_builds.install_commands(build, torch.__version__))


def _oldest_driver_for_this_build() -> int:
    major, known = int(str(torch.version.cuda).partition(".")[0]), torch_builds.OLDEST_DRIVERS
    return known.get(major, max(known.values()))


def _oldest_driver_of_all() -> int:
    return min(build.oldest_driver for build in torch_builds.builds_for([]))
