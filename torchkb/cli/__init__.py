"""The command `torchkb`. See docs/cli.md."""

import io
import sys
import warnings
from collections.abc import Sequence

from torchkb.cli.formatting import printable

_EXTRA = ("click", "jinja2", "matplotlib", "openpyxl")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A warning is one line, and an error is one line and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of a label.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script`")  # from importing GPyTorch
        warnings.showwarning = lambda message, *_, **__: _warn(str(message))
        try:
            from torchkb.cli.commands.flags import dispatch

            dispatch(arguments)
        except ModuleNotFoundError as error:
            if str(error.name).partition(".")[0] not in _EXTRA:
                raise
            sys.exit(f"Error: {error.name} is missing. Install torchkb with its extra [cli].")
        except (ValueError, OSError, RuntimeError) as error:
            sys.exit(f"Error: {printable(str(error))}")


def _warn(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"Warning: {printable(message)}", sys.stderr)  # above a progress bar, if any
