"""An annotation that lists the `latest` images which `verify-images` pinned, so that `pinned-images` sees them."""

from webhookd.kube.objects import Object, annotations_of
from webhookd.library.building import section

PINNED_LATEST = "webhookd/pinned-latest"


def pinned_latest(pod: Object) -> list[str]:
    return str(annotations_of(pod).get(PINNED_LATEST, "")).split()


def note_pinned_latest(pod: Object, image: str) -> None:
    listed = " ".join(sorted({*pinned_latest(pod), image}))
    section(section(pod, "metadata", Object()), "annotations", Object())[PINNED_LATEST] = listed
