"""The built-in subcommands of `samplers`."""

from collections.abc import Callable

from samplers.hooks import hookimpl


@hookimpl
def register_commands(register: Callable[..., None]) -> None:
    # Imported here, so that only the command line pays for argparse.
    from samplers.commands import check, doctor, generate, listing, serve

    register("generate", generate.configure)
    register("serve", serve.configure)
    register("list", listing.configure)
    register("check", check.configure)
    register("doctor", doctor.configure)
