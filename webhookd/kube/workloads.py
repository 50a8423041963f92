"""The kinds that hold a Pod template."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from webhookd.field_paths import child_path, follow
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import ANY, Resource, parse_resource

PODS = GroupVersionResource("", "v1", "pods")


class Workload(NamedTuple):
    resource: Resource
    template_path: str = "spec.template"

    @property
    def is_built_in(self) -> bool:
        return "." not in self.resource.group

    def template(self, obj: Any) -> dict[str, Any] | None:
        template = follow(obj, self.template_path)[1]
        return template if isinstance(template, dict) else None

    def path_to(self, pod_field: str | None) -> str:
        """Return where a field of the Pod is in the workload."""
        return ".".join(filter(None, [self.template_path, pod_field]))


PREVIEWED = (
    *(Workload(parse_resource(plural)) for plural in ("deployments", "statefulsets", "daemonsets", "jobs")),
    Workload(parse_resource("cronjobs"), "spec.jobTemplate.spec.template"),
    Workload(Resource("argoproj.io", ANY, "rollouts", namespaced=True)),
)
# Only `check` expands these. In a cluster they would repeat a Deployment's warning to its controller.
_ONLY_CHECKED = tuple(Workload(parse_resource(plural)) for plural in ("replicasets", "replicationcontrollers"))


def find_workload(resource: GroupVersionResource, previewed: Iterable[Workload] = PREVIEWED) -> Workload | None:
    if resource == PODS:  # by far the commonest
        return None
    return next(
        (found for found in (*previewed, *_ONLY_CHECKED) if found.resource.is_named(resource.group, resource.resource)),
        None,
    )


def template_paths(value: Any, path: str = "") -> Iterator[str]:
    """Yield the places in any object that look like a Pod template."""
    if isinstance(value, dict):
        containers = follow(value, "spec.containers")[1]
        if path and isinstance(containers, list) and any(follow(item, "image")[1] for item in containers):
            yield path
            return
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                yield from template_paths(item, child_path(path, key))
