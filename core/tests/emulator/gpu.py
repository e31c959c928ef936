"""Takes the place of `samplers.backends.cuda.gpu`: the host's memory counts as a GPU's."""

import emulator

emulator.driver()


def is_nvidia(device):
    return device.type == "cpu"


def current_stream(index):
    return 0
