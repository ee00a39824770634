"""Open a page on this computer, to sketch photos in a browser.

It prints the page's address, and runs until Ctrl-C. Only this computer can reach it, it contacts
nobody, and it writes no upload to disk.

  c2f serve
"""

import importlib.util
import socket

from absl import flags

from c2f_jax.cli import model_flags
from c2f_jax.cli.arguments import Arguments
from c2f_jax.errors import InputError, require


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    text = "The page's port. 0 selects any free port."
    arguments.define_flag(flags.DEFINE_integer, "port", 7860, text, 0, 2**16 - 1)
    model_flags.define_model(arguments, fine=False)


def run(arguments: Arguments) -> int:
    """Runs the command."""
    require(
        all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))),
        'the page needs the serve extra; run pip install ".[serve]" in the checkout.',
    )
    model, port = model_flags.open_model(arguments), arguments["port"]
    style = model.resolve_style(arguments["style"]) or None
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port} is in use or not permitted; give another --port.") from error
    from c2f_jax.web.server import serve

    with listener:
        serve(model, style, listener)
    return 0
