package main

containers := array.concat(object.get(input.spec, "initContainers", []), input.spec.containers)

deny contains "add a team label" if not input.metadata.labels.team

deny contains "untrusted image" if {
	some c in containers
	not startswith(c.image, "registry.example.com/")
}

deny contains "privileged" if {
	some c in containers
	c.securityContext.privileged
}

deny contains "no memory limit" if {
	some c in containers
	not c.resources.limits.memory
}
