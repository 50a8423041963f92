"""Typed views of built-in kinds: `Pod(request.object).spec.containers[0].image`, over the same dict."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from webhookd.kinds.generated import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        import importlib

        generated = importlib.import_module("webhookd.kinds.generated")
        if name == "__all__" or name in generated.__all__:
            return getattr(generated, name)
        from webhookd.errors import suggest

        raise AttributeError(f"webhookd.kinds has no {name!r}{suggest(name, generated.__all__)}")
