package system

pod := input.request.object

containers := array.concat(object.get(pod.spec, "initContainers", []), pod.spec.containers)

deny contains "add a team label" if not pod.metadata.labels.team

deny contains sprintf("%s: untrusted image", [c.name]) if {
	some c in containers
	not startswith(c.image, "registry.example.com/")
}

deny contains sprintf("%s: privileged", [c.name]) if {
	some c in containers
	c.securityContext.privileged
}

deny contains sprintf("%s: no memory limit", [c.name]) if {
	some c in containers
	not c.resources.limits.memory
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {"uid": input.request.uid, "allowed": count(deny) == 0, "status": {"message": concat("; ", deny)}},
}
