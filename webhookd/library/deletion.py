"""A built-in against deleting by accident."""

from collections.abc import Sequence
from typing import Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.field_paths import child_path
from webhookd.kube.objects import labels_of
from webhookd.kube.selectors import check_label_key
from webhookd.library.building import as_list, built_in, checking, validator
from webhookd.policy.definition import Policy
from webhookd.policy.options import ValidateOptions


@built_in
def protect_deletion(
    *,
    label: str = "webhookd/protected",
    users: Sequence[str] = (),
    groups: Sequence[str] = (),
    resources: Sequence[str] = ("*", "namespaces"),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Objects with a label cannot be deleted.

    `label`: its key; any value but `false` protects. `users`, `groups`: who may delete such an object.
    If either is given, only they may remove the label; if not, anyone who can edit the object may, and
    then delete it. Takes `resources`; by default every namespaced resource, and Namespaces. Only labelled
    objects reach webhookd. Controllers are refused too, so a protected object holds up the deletion of
    its owner and of its namespace.

        with: {label: example.com/protected, groups: [platform-admins]}
    """
    with checking("label"):
        check_label_key(label)
    allowed_users, allowed_groups = set(as_list(users)), set(as_list(groups))
    who = " or ".join([*sorted(allowed_users), *(f"a member of {group}" for group in sorted(allowed_groups))])
    field = child_path("metadata.labels", label)

    def is_protected(obj: object) -> bool:
        return labels_of(obj).get(label, "false") != "false"

    @validator(
        resources,
        options,
        operations=["UPDATE", "DELETE"] if who else ["DELETE"],
        object_selector={"matchExpressions": [{"key": label, "operator": "Exists"}]},
        allow_existing=False,
    )
    def protect_deletion(request: AdmissionRequest) -> Violation | None:
        """Labelled objects cannot be deleted."""
        if request.user.username in allowed_users or allowed_groups.intersection(request.user.groups):
            return None
        if not is_protected(request.old_object) or is_protected(request.object):
            return None
        if who:
            return Violation(
                f"it is protected by the label {label}; ask {who} to delete it or to remove the label", field
            )
        return (
            Violation(f"it is protected by the label {label}; remove the label first", field)
            if not request.object
            else None
        )

    return protect_deletion
