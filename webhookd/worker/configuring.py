"""Reading a policy set's item that names a Python policy. Only the worker can, since it has the function."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from webhookd.documents.parser import parse_documents
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError
from webhookd.policy.definition import Policy


class Configurer:
    def __init__(self, files: PolicySet) -> None:
        self._loaded = files.in_python
        self.configured = lru_cache(1024)(self._configured)
        self.runnable = lru_cache(1024)(lambda item, name: replace(self.configured(item), name=name))

    def _configured(self, item: str) -> Policy:
        """Raises LoadError."""
        from webhookd.loading.policy_items import read_policy  # brings in the whole library

        (document,) = parse_documents(item, "item")
        try:
            use: Any = read_policy(document, document.data, item)
            policy: Policy = use.configure(self._loaded)
        except LoadError as error:
            raise LoadError(str(error).removeprefix("item:1: ")) from None
        return policy
