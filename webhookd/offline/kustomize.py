"""Recognising a kustomize folder and its patches, since its files are not what gets applied."""

from pathlib import Path

from webhookd.documents.parser import parse_documents
from webhookd.documents.text import read_text
from webhookd.field_paths import follow

_PATCH_LISTS = ("patches", "patchesStrategicMerge", "patchesJson6902")


def is_kustomization(path: Path) -> bool:
    return path.stem.lower() == "kustomization"


def patches_of(kustomization: Path) -> list[Path]:
    """Return the path of each patch. An inline one stands for the kustomization itself. Raises LoadError."""
    patches = []
    for document in parse_documents(read_text(kustomization), str(kustomization), like_kubectl=True):
        for items in (follow(document.data, key)[1] for key in _PATCH_LISTS):
            for item in items if isinstance(items, list) else ():
                name = follow(item, "path")[1] or item
                is_file = isinstance(name, str) and name.isprintable()
                patches.append((kustomization.parent / name if is_file else kustomization).resolve())
    return patches


def advice_on(kustomization: Path) -> str:
    return f"run `kustomize build {kustomization.parent} | webhookd check -p POLICIES -`"
