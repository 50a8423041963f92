"""docs/reference/library.md, from the built-ins' own docstrings."""

import inspect
import re

from webhookd import library
from webhookd.loading.file_format import BUILT_IN_POLICIES

INTRODUCTION = """\
<!-- Generated from webhookd/library by `make generate`. Do not edit. -->
# Library

Use a built-in from a [policy file](../guides/policy-files.md), or call it from Python and keep the result:

```python
from webhookd import library

trusted = library.allowed_registries(name="trusted", registries=["registry.example.com"], mode="warn")
```

Each takes the [common options](policies.md#options). Unless it says otherwise, a container rule covers init
and ephemeral containers, and a validator allows a violation that the old object had, but not a new or changed one.
Mutators are idempotent, and run again after later webhooks. On an update they put back what a `kubectl replace` drops.
In Python, `from` is `from_` and `initContainers` is `init_containers`."""


def text_and_example(use, built_in):
    text, example = re.fullmatch(r"(.*)\n\n    (\w+:.*)", built_in.description, re.DOTALL).groups()
    return text, f"policies:\n  - use: {use}\n    {example}"


def generate():
    sections = [INTRODUCTION]
    for use, built_in in BUILT_IN_POLICIES.items():
        text, example = text_and_example(use, built_in)
        kind = "Mutator" if built_in.mutates else "Validator"
        sections.append(f"## {use}\n\n{kind}. {text}\n\n```yaml\n{example}\n```")
    sections += (
        f"## {each.__name__}\n\n{inspect.getdoc(each)}" for each in (library.parse_image, library.parse_quantity)
    )
    return "\n\n".join(sections) + "\n"
