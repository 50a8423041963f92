"""`webhookd init`"""

from pathlib import Path
from typing import Annotated

import typer

from webhookd.errors import WebhookdError
from webhookd.version import __version__

_STARTER = Path(__file__).parent / "starter"


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")]) -> None:
    """Write a policy, its test, a Dockerfile and chart values."""
    templates = sorted(_STARTER.rglob("*.template"))
    files = {folder / template.relative_to(_STARTER).with_suffix(""): template.read_text() for template in templates}
    try:
        if existing := [str(path) for path in files if path.exists()]:
            raise WebhookdError(f"nothing was written, since these exist: {', '.join(existing)}; name another folder")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("$VERSION", __version__))
            print(f"wrote {path}")
    except OSError as error:
        raise WebhookdError(f"{error.filename}: cannot be written: {error.strerror}") from None
    print(f"\nNext, in {folder}: `pytest`, then `webhookd check -p policies pod.yaml`.")
